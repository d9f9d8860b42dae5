//! Queries, export, verify and replay on a long log. `docs/audit.md` gives the method.

#[path = "../common/mod.rs"]
mod common;
mod history;
mod pages;

use std::{
    fs::{self, File},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::Parser;
use common::{
    gate::{Gate, finalgate},
    life,
    load::{IN_FLIGHT, Load, median},
    process::Process,
    tenant::token,
};
use finalgate::pb;
use history::History;
use serde_json::Value;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Options {
    /// The size of the log. Queries are also timed at a tenth of it
    #[arg(long, default_value_t = 500_000, value_parser = clap::value_parser!(u32).range(10_000..))]
    decisions: u32,
    /// Leave out export, verify and replay
    #[arg(long)]
    queries_only: bool,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Sends real calls from Prepare to Report, and gives FinalGate's median rate over three rounds.
async fn traffic(gate: &Gate, calls: usize) -> Result<f64> {
    // The same few denials recur here, and must not stop their run.
    let settings = Some(pb::Settings { stop_after: Some(0), ..Default::default() });
    let manifest = Some(pb::Manifest { settings, ..Default::default() });
    gate.admin.admin().apply(pb::ApplyRequest { manifest, ..Default::default() }).await?;

    let (mut rates, round) = (Vec::new(), calls / 3);
    for _ in 0..3 {
        for _ in 0..round.div_ceil(400) {
            gate.check_denials().await?;
        }
        let (reports, timing) = life::final_gate(gate.confirmed(round).await?, Load::closed(IN_FLIGHT)).await?;
        life::report(reports).await?;
        rates.push(timing.rate());
    }
    Ok(median(rates))
}

/// Runs the commands of an auditor.
struct Desk<'a> {
    gate: &'a Gate,
    secret: &'a str,
    key: String,
    write_rate: f64,
}

impl Desk<'_> {
    /// Runs one command with its output in `out`, and prints its rate and peak memory, and the gate's.
    async fn time(&self, name: &str, arguments: &[&str], out: &Path, decisions: usize) -> Result<()> {
        // Linux then counts the gate's peak from here.
        fs::write(format!("/proc/{}/clear_refs", self.gate.process.pid()), "5")?;
        let mut command = finalgate("", "");
        command.env("FINALGATE_URL", format!("http://{}", self.gate.address)).env("FINALGATE_TOKEN", self.secret);
        command.env("FINALGATE_LOG_KEYS", &self.key).arg("audit").args(arguments).stdout(File::create(out)?);
        let (started, mut process, mut memory) = (Instant::now(), Process::spawn(&mut command)?, 0.0);
        let status = loop {
            memory = process.memory("VmHWM").unwrap_or(memory);
            match process.0.try_wait()? {
                Some(status) => break status,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        };
        ensure!(status.success(), "{name} failed: {}", fs::read_to_string(out)?);
        let (rate, gate) = (decisions as f64 / started.elapsed().as_secs_f64(), self.gate.process.memory("VmHWM")?);
        println!("| {name} | {decisions} | {rate:.0} | {:.1} | {memory:.0} | {gate:.0} |", rate / self.write_rate);
        Ok(())
    }

    /// An export is kept, and verified, only if `folder` should hold one: it is about four times the log's size.
    async fn time_all(&self, folder: &Path, keep_export: bool, decisions: usize) -> Result<()> {
        println!("\n| command | decisions | a second | times the gate's writes | its peak MiB | the gate's |");
        println!("|---|---|---|---|---|---|");
        let (export, report, nowhere) = (folder.join("export"), folder.join("report"), Path::new("/dev/null"));
        if keep_export {
            self.time("export, to a file", &["export"], &export, decisions).await?;
            self.time("verify that file", &["verify", &export.to_string_lossy()], &report, decisions).await?;
            fs::remove_file(export)?;
            self.time("export CSV, to /dev/null", &["export", "--format", "csv"], nowhere, decisions).await?;
            self.time("count by tool and outcome", &["count", "--by", "tool,outcome"], &report, decisions).await?;
        } else {
            self.time("export, to /dev/null", &["export"], nowhere, decisions).await?;
        }
        self.time("verify", &["verify"], &report, decisions).await?;
        self.time("replay", &["replay", "--json"], &report, decisions).await?;
        let replayed: Value = serde_json::from_slice(&fs::read(report)?)?;
        let counts = ["decisions", "erased", "different"].map(|name| replayed.get(name).and_then(Value::as_u64));
        ensure!(counts == [decisions as u64, 0, 0].map(Some), "replay didn't derive every decision: {replayed}");
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let (decisions, folder) = (options.decisions as usize, tempfile::tempdir()?);
    ensure!(cfg!(target_os = "linux"), "the benchmark reads CPU time and memory from Linux's /proc");
    let gate = Gate::start().await?;
    let secret = token(&gate.admin, "records", &[pb::Grant::Auditor]).await?;
    let auditor = gate.admin.with_token(&secret)?;
    // A call makes three decisions, and the real ones must fit in the smaller log.
    let write_rate = traffic(&gate, (decisions / 35).min(30_000)).await?;
    println!("The gate writes {write_rate:.0} FinalGate decisions a second, with {IN_FLIGHT} in flight.");
    let key = auditor.audit().get_checkpoint(pb::GetCheckpointRequest {}).await?.into_inner().keys.join(" ");
    let desk = Desk { gate: &gate, secret: &secret, key, write_rate };

    let (mut history, mut pages) = (History::of(&gate).await?, Vec::new());
    for size in [decisions / 10, decisions] {
        eprintln!("growing the log to {size} decisions");
        let [time, in_gate, in_postgres] = history.grow(&gate, &auditor, size).await?;
        let (log, derived) = history.bytes().await?;
        println!(
            "\nAt {size} decisions, an entry took {time:.1?} to seal, with {in_gate:.1?} of the gate's CPU and \
             {in_postgres:.1?} of Postgres's. It has {log} bytes in the log, and {derived} in the tree and the index."
        );
        // The smaller log is all in the system's file cache, so the larger must be too.
        gate.psql(&gate.database_url, "select sum(length(entry)) from log")?;
        pages.push(pages::measure(&auditor).await?);
        if !options.queries_only {
            desk.time_all(folder.path(), size < decisions, size).await?;
        }
    }

    println!(
        "\n| first page by | entries | µs at {} | µs at {decisions} | growth | times an empty RPC |",
        decisions / 10
    );
    println!("|---|---|---|---|---|---|");
    for (small, large) in pages.first().into_iter().flatten().zip(pages.last().into_iter().flatten()) {
        let (growth, ratio) = (large.micros / small.micros, large.micros / large.empty_rpc_micros);
        println!(
            "| {} | {} to {} | {:.0} | {:.0} | {growth:.1} | {ratio:.0} |",
            large.filter, small.entries, large.entries, small.micros, large.micros
        );
    }
    Ok(())
}
