//! Each of the gate's RPCs, in turn with the peers and the transaction.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    net::SocketAddr,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use finalgate::pb;
use nix::sys::signal::Signal;
use tonic::transport::Channel;

use crate::{
    Options, cerbos, chart,
    common::{
        gate::Gate,
        life,
        load::{IN_FLIGHT, Load, Timing},
        process::{Process, settle},
        workload::Shape,
    },
    opa,
    results::Results,
    transaction::Transaction,
};

const FINAL_GATE: &str = "FinalGate";
const BATCHED: &str = "FinalGate, batched";
pub const CERBOS: &str = "Cerbos, audit off";
pub const CERBOS_LOGGING: &str = "Cerbos, audit on";
const CERBOS_BATCHED: &str = "Cerbos, audit off, batched";
pub const OPA: &str = "OPA, decision log off";
pub const OPA_LOGGING: &str = "OPA, decision log on";
const TRANSACTION: &str = "a transaction per call";
/// For the batched forms, in decisions.
pub const BATCHED_IN_FLIGHT: usize = 1024;

pub struct Peer {
    pub name: &'static str,
    pub process: Process,
    /// Its log of decisions, if it keeps one.
    pub log: Option<PathBuf>,
    pub way: Way,
}

pub enum Way {
    Cerbos(Vec<Channel>),
    Opa(SocketAddr),
}

impl Peer {
    async fn decide(&self, calls: Range<usize>, load: Load) -> Result<(Vec<()>, Timing)> {
        match &self.way {
            Way::Cerbos(channels) => cerbos::decide(channels, calls, load).await,
            Way::Opa(address) => opa::decide(*address, calls, load).await,
        }
    }

    async fn round(&self, calls: Range<usize>, results: &mut Results) -> Result<()> {
        let (pid, alone) = ([self.process.pid()], calls.start..calls.start + calls.len() / 30);
        results.measure(self.name, None, &pid, self.decide(calls.clone(), Load::closed(IN_FLIGHT))).await?;
        results.note_latency(self.name, self.decide(alone, Load::closed(1)).await?.1.p50);
        if let (Way::Cerbos(channels), None) = (&self.way, &self.log) {
            results.measure(CERBOS_BATCHED, None, &pid, cerbos::decide_batched(channels, calls)).await?;
        }
        Ok(())
    }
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

pub async fn compare(options: &Options, results: &mut Results) -> Result<()> {
    let (count, dir, gate) = (options.count(), tempfile::tempdir()?, Gate::start().await?);
    gate.check_denials().await?;
    let peers = if options.gate_only { Vec::new() } else { start_peers(dir.path()).await? };
    eprintln!("warming up");
    life::report(life::final_gate(gate.confirmed(count / 5).await?, Load::closed(IN_FLIGHT)).await?.0).await?;
    for peer in &peers {
        peer.decide(0..count / 5, Load::closed(IN_FLIGHT)).await?;
    }
    let mut transaction = (!options.gate_only).then(|| Transaction::tuned(&gate, dir.path())).transpose()?;

    for round in 1..=options.rounds as usize {
        eprintln!("round {round}");
        let perf = options.perf.as_deref().filter(|_| round == options.rounds as usize);
        gate_round(&gate, count, perf, results).await?;
        for peer in &peers {
            rest(&gate).await;
            peer.round(round * count..(round + 1) * count, results).await?;
        }
        if let Some(transaction) = &mut transaction {
            let calls = transaction.prepare(count / 5)?;
            results.measure(TRANSACTION, Some(&gate), &[], async { Ok(((), transaction.decide(calls)?)) }).await?;
        }
        if !options.quick {
            other_rpcs(&gate, count, round, results).await?;
        }
    }
    for log in peers.iter().filter_map(|peer| peer.log.as_ref()) {
        let lines = BufReader::new(File::open(log)?).lines().count();
        ensure!(lines >= count * options.rounds as usize, "{} has only {lines} decisions", log.display());
    }
    note_ratios(results);
    let logging = peers.iter().filter(|peer| peer.log.is_some());
    if let Some(peer) = logging.max_by(|a, b| results.rate(a.name).total_cmp(&results.rate(b.name))) {
        open_loop(&gate, peer, options, results).await?;
    }

    let peak = gate.process.memory("VmHWM")?;
    results.note(format!("The gate's memory: {:.0} MiB idle, {peak:.0} MiB at its peak.", gate.idle_memory));
    if let Some(transaction) = transaction {
        results.note(format!("The transaction was fastest with {} connections.", transaction.clients));
    }
    if let Some(file) = &options.chart {
        let names = [BATCHED, FINAL_GATE, CERBOS_BATCHED, CERBOS, CERBOS_LOGGING, OPA, OPA_LOGGING, TRANSACTION];
        fs::write(file, chart::bars(&names.map(|name| (name, results.rate(name), name.starts_with(FINAL_GATE)))))?;
    }
    Ok(())
}

/// Whatever the gate and its Postgres still have to do would be taken from the next contender's cores.
async fn rest(gate: &Gate) {
    settle(&[gate.process.pid(), gate.postgres.pid()]).await;
}

fn note_ratios(results: &mut Results) {
    let [unary, batched, cerbos] = [FINAL_GATE, BATCHED, CERBOS].map(|name| results.rate(name));
    results.ratio("unary_vs_logging_peer", unary / results.rate(CERBOS_LOGGING).max(results.rate(OPA_LOGGING)));
    results.ratio("unary_vs_transaction", unary / results.rate(TRANSACTION));
    results.ratio("batch_vs_fastest_peer", batched / cerbos.max(results.rate(OPA)));
    results.ratio("batch_vs_cerbos_batch", batched / results.rate(CERBOS_BATCHED));
    results.ratio("unary_vs_cerbos_audit_off", unary / cerbos);
    results.ratio("one_in_flight_p50_vs_cerbos", results.latency(FINAL_GATE) / results.latency(CERBOS));
    for name in ["Prepare", "Answer", "Claim", "Report", "SetFacts"] {
        results.ratio(&format!("{}_vs_unary", name.to_lowercase()), results.rate(name) / unary);
    }
}

/// Takes calls through their whole life: one RPC each, then batched, then one at a time.
async fn gate_round(gate: &Gate, count: usize, perf: Option<&Path>, results: &mut Results) -> Result<()> {
    let load = Load::closed(IN_FLIGHT);
    let intents = results.on(gate, "Prepare", life::prepare(gate.plan(count), load)).await?;
    let intents = results.on(gate, "Answer", life::answer(intents, load)).await?;
    let record = |file| Process::spawn(Command::new("perf").args(["record", "--all-cpus", "-o"]).arg(file));
    let recorder = perf.map(record).transpose()?;
    let reports = results.on(gate, FINAL_GATE, life::final_gate(intents, load)).await?;
    if let Some(mut recorder) = recorder {
        recorder.stop(Signal::SIGINT)?;
    }
    results.on(gate, "Report", life::report(reports)).await?;

    let batched = life::final_gate_batched(gate.confirmed(count).await?, Load::closed(BATCHED_IN_FLIGHT));
    results.on(gate, BATCHED, batched).await?;
    let (_, alone) = life::final_gate(gate.confirmed(count / 30).await?, Load::closed(1)).await?;
    results.note_latency(FINAL_GATE, alone.p50);
    Ok(())
}

async fn other_rpcs(gate: &Gate, count: usize, round: usize, results: &mut Results) -> Result<()> {
    life::enqueue(gate.confirmed(count).await?).await?;
    results.on(gate, "Claim", life::claim(&gate.seats, count)).await?;
    let facts = Shape::BASE.facts().into_iter().cycle().take(count).enumerate();
    let newer = facts.map(|(n, fact)| (gate.seat(n), pb::Fact { order: (round * count + n) as i64, ..fact }));
    results.on(gate, "SetFacts", life::observe(newer.collect())).await.map(drop)
}

/// Both at half the peer's top rate.
async fn open_loop(gate: &Gate, peer: &Peer, options: &Options, results: &mut Results) -> Result<()> {
    if options.quick {
        return Ok(());
    }
    let (count, rate) = (options.count() / 2, results.rate(peer.name) / 2.0);
    let load = Load { in_flight: IN_FLIGHT, rate: Some(rate) };
    for _ in 0..options.rounds {
        let intents = gate.confirmed(count).await?;
        rest(gate).await;
        results.note_latency("the gate's p99", life::final_gate(intents, load).await?.1.p99);
        rest(gate).await;
        results.note_latency("the peer's p99", peer.decide(0..count, load).await?.1.p99);
    }
    let (ours, theirs) = (results.latency("the gate's p99"), results.latency("the peer's p99"));
    results.note(format!("At {rate:.0} calls a second the p99 is {ours:.1} ms, and {theirs:.1} ms for {}.", peer.name));
    results.ratio("open_loop_p99_vs_logging_peer", ours / theirs);
    Ok(())
}
