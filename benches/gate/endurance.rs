//! Large calls, and many of them.

use std::time::{Duration, Instant};

use anyhow::Result;
use finalgate::model::limits::PAYLOAD_BYTES;
use serde_json::Value;

use crate::{
    Options,
    common::{
        gate::Gate,
        life,
        load::{IN_FLIGHT, Load},
    },
    results::Results,
};

/// Prepare, Answer and FinalGate, one call at a time.
pub async fn sizes(options: &Options, results: &mut Results) -> Result<()> {
    const SIZES: [usize; 5] = [200, 2000, 20_000, 200_000, PAYLOAD_BYTES];
    let (gate, alone) = (Gate::start().await?, Load::closed(1));
    for size in SIZES.repeat(options.rounds as usize) {
        let mut planned = gate.plan(20);
        for (_, proposal) in &mut planned {
            let mut arguments: serde_json::Map<String, Value> = serde_json::from_str(&proposal.arguments)?;
            // Random text, which Postgres can't compress.
            let memo = String::from_iter((50..size - 10).map(|_| rand::random_range('a'..='z')));
            arguments.insert("memo".into(), memo.into());
            proposal.arguments = serde_json::to_string(&arguments)?;
        }
        let (intents, prepare) = life::prepare(planned, alone).await?;
        let (intents, answer) = life::answer(intents, alone).await?;
        let (_, gate) = life::final_gate(intents, alone).await?;
        results.note_latency(&size.to_string(), prepare.p50 + answer.p50 + gate.p50);
    }
    let times = SIZES.map(|size| (size as f64, results.latency(&size.to_string())));
    times.iter().for_each(|(size, time)| results.note(format!("{size} bytes: {time:.1} ms for the three RPCs")));
    let growth = times.array_windows().map(|[small, large]| (large.1 / small.1) / (large.0 / small.0));
    results.ratio("worst_time_growth_vs_size_growth", growth.fold(0.0, f64::max));
    Ok(())
}

async fn whole_lives(gate: &Gate, count: usize) -> Result<()> {
    let (reports, _) = life::final_gate(gate.confirmed(count).await?, Load::closed(IN_FLIGHT)).await?;
    life::report(reports).await.map(drop)
}

/// Calls from Prepare to Report with no pause. What they leave is then the long history.
pub async fn sustain(options: &Options, results: &mut Results) -> Result<()> {
    const STEP: usize = 5000;
    let gate = Gate::start().await?;
    let size =
        || anyhow::Ok(gate.psql(&gate.database_url, "select pg_database_size(current_database())")?.parse::<f64>()?);
    let (empty, mut total, mut rates) = (size()?, 0, Vec::new());
    for minute in 1..=options.minutes {
        let (started, mut calls) = (Instant::now(), 0);
        while started.elapsed() < Duration::from_secs(60) {
            whole_lives(&gate, STEP).await?;
            calls += STEP;
        }
        let rate = calls as f64 / started.elapsed().as_secs_f64();
        eprintln!("  minute {minute}: {rate:.0} whole calls a second");
        rates.push(rate);
        total += calls;
    }
    results.note(format!("Whole calls a second, minute by minute: {rates:.0?}."));
    results.note(format!("{total} calls left {:.0} bytes each in the database.", (size()? - empty) / total as f64));
    results.note(format!("The gate held {:.0} MiB at its peak.", gate.process.memory("VmHWM")?));
    results.ratio("last_minute_vs_first", rates.last().zip(rates.first()).map_or(0.0, |(last, first)| last / first));

    let young = Gate::start().await?;
    for _ in 0..options.rounds {
        for (name, gate) in [("base", &young), ("a long history", &gate)] {
            let intents = gate.confirmed(options.count()).await?;
            results.on(gate, name, life::final_gate(intents, Load::closed(IN_FLIGHT))).await?;
        }
    }
    results.compare_with("base");
    Ok(())
}
