//! FinalGate beside Cerbos, OPA and a hand-written transaction. `docs/performance.md` gives the method.

mod cerbos;
#[path = "../common/mod.rs"]
mod common;
mod opa;
mod results;
mod transaction;

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    net::SocketAddr,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use clap::Parser;
use common::{
    gate::Gate,
    load::{IN_FLIGHT, Timing},
    process::Process,
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use results::Results;
use tonic::transport::Channel;
use transaction::Transaction;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FINAL_GATE: &str = "FinalGate";
const PREPARE: &str = "Prepare";
const ANSWER: &str = "Answer";
const REPORT: &str = "Report";
const CERBOS: &str = "Cerbos, audit off";
const CERBOS_LOGGING: &str = "Cerbos, audit on";
const OPA: &str = "OPA, decision log off";
const OPA_LOGGING: &str = "OPA, decision log on";
const PEERS: [&str; 4] = [CERBOS, CERBOS_LOGGING, OPA, OPA_LOGGING];
const TRANSACTION: &str = "a transaction per call";

#[derive(Parser)]
struct Options {
    /// Make a third as many calls
    #[arg(long)]
    quick: bool,
    /// Write the ratios to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Leave out the peers and the transaction
    #[arg(long)]
    gate_only: bool,
    /// Record the gate with `perf` during the last round's FinalGate calls
    #[arg(long, value_name = "FILE")]
    perf: Option<PathBuf>,
    /// Calls of each kind in a round
    #[arg(long, default_value_t = 30_000, value_parser = clap::value_parser!(u32).range(1000..))]
    calls: u32,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

struct Peer {
    name: &'static str,
    process: Process,
    /// Its log of decisions, if it keeps one.
    log: Option<PathBuf>,
    way: Way,
}

enum Way {
    Cerbos(Vec<Channel>),
    Opa(SocketAddr),
}

impl Peer {
    async fn decide(&self, calls: Range<usize>, in_flight: usize) -> Result<(Vec<()>, Timing)> {
        match &self.way {
            Way::Cerbos(channels) => cerbos::decide(channels, calls, in_flight).await,
            Way::Opa(address) => opa::decide(*address, calls, in_flight).await,
        }
    }
}

/// Hands out the workload's calls, each once.
struct Calls(usize);

impl Calls {
    fn take(&mut self, count: usize) -> Range<usize> {
        self.0 += count;
        self.0 - count..self.0
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    ensure!(cfg!(target_os = "linux"), "the benchmark reads CPU time and memory from Linux's /proc");
    let count = options.calls as usize / if options.quick { 3 } else { 1 };
    let (dir, mut calls) = (tempfile::tempdir()?, Calls(0));

    let gate = Gate::start().await?;
    gate.check_denials().await?;
    let peers = if options.gate_only { Vec::new() } else { start_peers(dir.path()).await? };
    eprintln!("warming up");
    let warm_up = calls.take(count / 5);
    gate_round(&gate, warm_up.clone(), calls.take(10), None, &mut Results::default()).await?;
    for peer in &peers {
        peer.decide(warm_up.clone(), IN_FLIGHT).await?;
    }
    let transaction = (!options.gate_only).then(|| tuned_transaction(&gate, dir.path(), &mut calls)).transpose()?;

    let mut results = Results::default();
    for round in 1..=options.rounds {
        eprintln!("round {round}");
        let (together, alone) = (calls.take(count), calls.take(count / 30));
        let perf = options.perf.as_deref().filter(|_| round == options.rounds);
        gate_round(&gate, together.clone(), alone.clone(), perf, &mut results).await?;
        for peer in &peers {
            results
                .measure(peer.name, &gate, Some(peer.process.pid()), peer.decide(together.clone(), IN_FLIGHT))
                .await?;
            results.note_latency(peer.name, peer.decide(alone.clone(), 1).await?.1);
        }
        if let Some((transaction, clients)) = &transaction {
            let calls = calls.take(count / 5);
            transaction.prepare(calls.clone())?;
            results.measure(TRANSACTION, &gate, None, async { Ok(((), transaction.decide(calls, *clients)?)) }).await?;
        }
    }
    for log in peers.iter().filter_map(|peer| peer.log.as_ref()) {
        let lines = BufReader::new(File::open(log)?).lines().count();
        ensure!(lines >= count * options.rounds as usize, "{} has only {lines} decisions", log.display());
    }

    println!("Medians of {} rounds of {count} calls, {IN_FLIGHT} in flight.\n\n{}\n", options.rounds, results.table());
    println!(
        "The gate's memory: {:.0} MiB idle, {:.0} MiB at its peak.",
        gate.idle_memory,
        gate.process.memory("VmHWM")?
    );
    if let Some((_, clients)) = transaction {
        println!("The transaction was fastest with {clients} connections.");
    }
    results.ratios().iter().for_each(|(measure, ratio)| println!("{measure:<30}{ratio:>6.2}"));
    if let Some(file) = options.json {
        fs::write(file, format!("{:#}\n", results.json()))?;
    }
    Ok(())
}

async fn start_peers(dir: &Path) -> Result<Vec<Peer>> {
    let cerbos = cerbos::install()?;
    let mut peers = vec![cerbos::start(&cerbos, dir, false).await?, cerbos::start(&cerbos, dir, true).await?];
    match opa::find() {
        Some(opa) => peers.extend([opa::start(&opa, dir, false).await?, opa::start(&opa, dir, true).await?]),
        None => eprintln!("OPA is left out: put `opa` on PATH, or name it in OPA"),
    }
    Ok(peers)
}

/// The transaction, and the size of pool that suits it best. 256 connections would only queue for the shared budget.
fn tuned_transaction<'a>(gate: &'a Gate, dir: &Path, calls: &mut Calls) -> Result<(Transaction<'a>, usize)> {
    let transaction = Transaction::new(gate, dir)?;
    let mut best = (0.0, 1);
    for clients in [1, 2, 4, 8, 16] {
        let calls = calls.take(1600);
        transaction.prepare(calls.clone())?;
        let rate = transaction.decide(calls, clients)?.rate();
        if rate > best.0 {
            best = (rate, clients);
        }
    }
    Ok((transaction, best.1))
}

/// Takes calls through their whole life: some with many in flight, then others with one.
async fn gate_round(
    gate: &Gate,
    together: Range<usize>,
    alone: Range<usize>,
    perf: Option<&Path>,
    results: &mut Results,
) -> Result<()> {
    let pid = gate.process.pid();
    let intents = results.measure(PREPARE, gate, Some(pid), gate.prepare(together)).await?;
    let intents = results.measure(ANSWER, gate, Some(pid), gate.answer(intents)).await?;
    let record =
        |file| Process::spawn(Command::new("perf").args(["record", "-g", "-p", &pid.to_string(), "-o"]).arg(file));
    let recorder = perf.map(record).transpose()?;
    let reports = results.measure(FINAL_GATE, gate, Some(pid), gate.final_gate(intents, IN_FLIGHT)).await?;
    if let Some(mut recorder) = recorder {
        kill(Pid::from_raw(recorder.pid().cast_signed()), Signal::SIGINT)?;
        recorder.0.wait()?;
    }
    results.measure(REPORT, gate, Some(pid), gate.report(reports)).await?;

    let (intents, _) = gate.answer(gate.prepare(alone).await?.0).await?;
    let (reports, timing) = gate.final_gate(intents, 1).await?;
    results.note_latency(FINAL_GATE, timing);
    gate.report(reports).await.map(drop)
}
