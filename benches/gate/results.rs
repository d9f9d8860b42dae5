//! Takes measurements, and reports their medians.

use std::{process, time::Duration};

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Value, json};

use crate::{
    ANSWER, CERBOS, CERBOS_LOGGING, FINAL_GATE, OPA_LOGGING, PREPARE, REPORT, TRANSACTION,
    common::{
        gate::Gate,
        load::{Timing, median},
        process::{cpu, family_cpu, settle},
    },
};

struct Sample {
    name: &'static str,
    rate: f64,
    /// Microseconds a call in the client, the server and Postgres.
    cpu: [f64; 3],
    /// Bytes of write-ahead log a call.
    wal: f64,
    per_commit: f64,
}

#[derive(Default)]
pub struct Results {
    samples: Vec<Sample>,
    /// The p50 with one call in flight.
    latencies: Vec<(&'static str, Duration)>,
}

/// How far Postgres's write-ahead log and transaction ids have come.
fn progress(gate: &Gate) -> Result<(f64, f64)> {
    let sql = "select pg_current_wal_insert_lsn() - '0/0', pg_snapshot_xmax(pg_current_snapshot())";
    let row = gate.psql(&gate.database_url, sql)?;
    let (wal, commits) = row.split_once('|').unwrap_or_default();
    Ok((wal.parse()?, commits.parse()?))
}

impl Results {
    /// Runs a load on `server`. Its CPU time includes whatever it goes on to do before it is idle.
    pub async fn measure<T>(
        &mut self,
        name: &'static str,
        gate: &Gate,
        server: Option<u32>,
        load: impl Future<Output = Result<(T, Timing)>>,
    ) -> Result<T> {
        let pids: Vec<_> = [gate.process.pid(), gate.postgres.pid()].into_iter().chain(server).collect();
        let used = || [cpu(process::id()), server.map(cpu).unwrap_or_default(), family_cpu(gate.postgres.pid())];
        settle(&pids).await;
        let (wal, commits) = progress(gate)?;
        let before = used();
        let (output, timing) = load.await?;
        settle(&pids).await;
        let (after, now, calls) = (used(), progress(gate)?, timing.calls as f64);

        let mut cpu = [0.0; 3];
        for (micros, (after, before)) in cpu.iter_mut().zip(after.into_iter().zip(before)) {
            *micros = after.saturating_sub(before).as_secs_f64() * 1e6 / calls;
        }
        eprintln!("  {name}: {:.0}/s", timing.rate());
        let (wal, per_commit) = ((now.0 - wal) / calls, calls / (now.1 - commits));
        self.samples.push(Sample { name, rate: timing.rate(), cpu, wal, per_commit });
        Ok(output)
    }

    pub fn note_latency(&mut self, name: &'static str, timing: Timing) {
        self.latencies.push((name, timing.p50));
    }

    fn of(&self, name: &str) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(move |sample| sample.name == name)
    }

    /// Zero for what was not measured, as is [`Self::p50`].
    fn rate(&self, name: &str) -> f64 {
        median(self.of(name).map(|sample| sample.rate))
    }

    fn p50(&self, name: &str) -> f64 {
        median(self.latencies.iter().filter(|it| it.0 == name).map(|it| it.1.as_secs_f64() * 1e3))
    }

    pub fn table(&self) -> Table {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        let header = "|calls/s|range|p50 of one, ms|client µs|server µs|Postgres µs|calls a commit|WAL bytes|";
        table.set_header(header.split('|'));
        let fastest = self.samples.iter().map(|sample| sample.rate).fold(0.0, f64::max);
        let mut shown = Vec::new();
        for name in self.samples.iter().map(|sample| sample.name) {
            if shown.contains(&name) {
                continue;
            }
            shown.push(name);
            let rates = || self.of(name).map(|sample| sample.rate);
            let figure = |of: fn(&Sample) -> f64| format!("{:.0}", median(self.of(name).map(of)));
            let stored = |of| if crate::PEERS.contains(&name) { String::new() } else { figure(of) };
            table.add_row([
                name.to_owned(),
                figure(|sample| sample.rate),
                format!("{:.0}-{:.0}", rates().fold(f64::MAX, f64::min), rates().fold(0.0, f64::max)),
                if self.p50(name) > 0.0 { format!("{:.2}", self.p50(name)) } else { String::new() },
                figure(|sample| sample.cpu[0]),
                figure(|sample| sample.cpu[1]),
                stored(|sample| sample.cpu[2]),
                stored(|sample| sample.per_commit),
                stored(|sample| sample.wal),
                format!("{:<20}", "█".repeat((20.0 * self.rate(name) / fastest).ceil() as usize)),
            ]);
        }
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        table
    }

    /// The gate's figures over the others', for those that were measured.
    pub fn ratios(&self) -> Vec<(&'static str, f64)> {
        let unary = self.rate(FINAL_GATE);
        let ratios = [
            ("unary_vs_logging_peer", unary / self.rate(CERBOS_LOGGING).max(self.rate(OPA_LOGGING))),
            ("unary_vs_transaction", unary / self.rate(TRANSACTION)),
            ("unary_vs_cerbos_audit_off", unary / self.rate(CERBOS)),
            ("one_in_flight_p50_vs_cerbos", self.p50(FINAL_GATE) / self.p50(CERBOS)),
            ("prepare_vs_unary", self.rate(PREPARE) / unary),
            ("answer_vs_unary", self.rate(ANSWER) / unary),
            ("report_vs_unary", self.rate(REPORT) / unary),
        ];
        ratios.into_iter().filter(|(_, ratio)| ratio.is_finite()).collect()
    }

    pub fn json(&self) -> Value {
        self.ratios().into_iter().map(|(measure, ratio)| json!({"measure": measure, "ratio": ratio})).collect()
    }
}
