//! FinalGate beside Cerbos, OPA and a hand-written transaction, and under strain. `docs/performance.md` gives the method.

mod cerbos;
mod chart;
#[path = "../common/mod.rs"]
mod common;
mod endurance;
mod opa;
mod overload;
mod peers;
mod results;
mod transaction;
mod variants;

use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use results::Results;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Each RPC, beside the peers and the transaction
    Peers,
    /// More gates, relays and tenants, and slower commits
    Scale,
    /// More rules, tools and waiting rows, changes under load, and an old snapshot
    Growth,
    /// Arguments from 200 bytes to 1 MiB
    Sizes,
    /// Ten times the gate's capacity
    Overload,
    /// Minutes of load, and then a long history beside a short one
    Sustained,
}

#[derive(Parser)]
struct Options {
    /// Run only the first part, with no open loop, Claim or SetFacts
    #[arg(long, conflicts_with = "only")]
    quick: bool,
    /// Run only these parts
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Write the ratios to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw the comparison with the peers in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Leave out the peers and the transaction
    #[arg(long)]
    gate_only: bool,
    /// Record the machine with `perf` during the last round's unary FinalGate calls
    #[arg(long, value_name = "FILE")]
    perf: Option<PathBuf>,
    /// Calls of each kind in a round
    #[arg(long, default_value_t = 12_000, value_parser = clap::value_parser!(u32).range(1000..))]
    calls: u32,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of the sustained load
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(2..))]
    minutes: u32,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn count(&self) -> usize {
        self.calls as usize
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    ensure!(cfg!(target_os = "linux"), "the benchmark reads CPU time and memory from Linux's /proc");
    let parts = match options.only.as_slice() {
        [] if options.quick => &[Part::Peers],
        [] => Part::value_variants(),
        only => only,
    };
    println!("Medians of {} rounds of {} calls.", options.rounds, options.count());
    let mut ratios = Vec::new();
    for part in parts {
        let mut results = Results::default();
        match part {
            Part::Peers => peers::compare(&options, &mut results).await?,
            Part::Scale => variants::scale(&options, &mut results).await?,
            Part::Growth => variants::growth(&options, &mut results).await?,
            Part::Sizes => endurance::sizes(&options, &mut results).await?,
            Part::Overload => overload::flood(&options, &mut results).await?,
            Part::Sustained => endurance::sustain(&options, &mut results).await?,
        }
        ratios.extend(results.print());
    }
    if let Some(file) = options.json {
        fs::write(file, format!("{:#}\n", serde_json::Value::from(ratios)))?;
    }
    Ok(())
}
