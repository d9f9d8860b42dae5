//! Takes measurements, and reports their medians.

use std::{process, time::Duration};

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Value, json};

use crate::common::{
    gate::Gate,
    load::{Timing, median},
    process::{cpu, family_cpu, settle},
};

struct Sample {
    name: String,
    rate: f64,
    /// For each call: microseconds in the client, the servers and Postgres; calls in its commit; bytes of write-ahead
    /// log. The last three are not finite where there is no database.
    costs: [f64; 5],
}

#[derive(Default)]
pub struct Results {
    samples: Vec<Sample>,
    latencies: Vec<(String, Duration)>,
    notes: Vec<String>,
    ratios: Vec<(String, f64)>,
}

/// How far Postgres's write-ahead log and transaction ids have come.
fn progress(gate: Option<&Gate>) -> Result<(f64, f64)> {
    let Some(gate) = gate else { return Ok((f64::NAN, f64::NAN)) };
    let sql = "select pg_current_wal_insert_lsn() - '0/0', pg_snapshot_xmax(pg_current_snapshot())";
    let row = gate.psql(&gate.database_url, sql)?;
    let (wal, commits) = row.split_once('|').unwrap_or_default();
    Ok((wal.parse()?, commits.parse()?))
}

impl Results {
    /// Runs a load on `servers`, and on the Postgres of `gate`. CPU time includes whatever they go on to do before
    /// they are idle.
    pub async fn measure<T>(
        &mut self,
        name: &str,
        gate: Option<&Gate>,
        servers: &[u32],
        load: impl Future<Output = Result<(T, Timing)>>,
    ) -> Result<T> {
        let postgres = gate.map(|gate| gate.postgres.pid());
        let pids: Vec<_> = servers.iter().copied().chain(postgres).collect();
        let used = || {
            let micros = |time: Duration| time.as_secs_f64() * 1e6;
            let servers = micros(servers.iter().copied().map(cpu).sum());
            [micros(cpu(process::id())), servers, postgres.map_or(f64::NAN, |pid| micros(family_cpu(pid)))]
        };
        settle(&pids).await;
        let ((wal, commits), before) = (progress(gate)?, used());
        let (output, timing) = load.await?;
        settle(&pids).await;
        let (after, now, calls) = (used(), progress(gate)?, timing.calls as f64);

        eprintln!("  {name}: {:.0}/s", timing.rate());
        let [client, servers, postgres] = [after[0] - before[0], after[1] - before[1], after[2] - before[2]];
        let costs =
            [client / calls, servers / calls, postgres / calls, calls / (now.1 - commits), (now.0 - wal) / calls];
        self.samples.push(Sample { name: name.to_owned(), rate: timing.rate(), costs });
        Ok(output)
    }

    pub async fn on<T>(
        &mut self,
        gate: &Gate,
        name: &str,
        load: impl Future<Output = Result<(T, Timing)>>,
    ) -> Result<T> {
        self.measure(name, Some(gate), &[gate.process.pid()], load).await
    }

    /// Under a load's name, it is shown as the p50 with one call in flight.
    pub fn note_latency(&mut self, name: &str, latency: Duration) {
        self.latencies.push((name.to_owned(), latency));
    }

    pub fn note(&mut self, text: String) {
        self.notes.push(text);
    }

    /// Left out if either side was not measured.
    pub fn ratio(&mut self, measure: &str, ratio: f64) {
        self.ratios.extend(ratio.is_normal().then(|| (measure.to_owned(), ratio)));
    }

    /// Notes every other load's rate over that of `base`.
    pub fn compare_with(&mut self, base: &str) {
        for name in self.names().into_iter().filter(|name| name != base) {
            self.ratio(&format!("{}_vs_{base}", name.replace(' ', "_")), self.rate(&name) / self.rate(base));
        }
    }

    fn names(&self) -> Vec<String> {
        let is_first =
            |(index, sample): &(usize, &Sample)| self.samples.iter().take(*index).all(|it| it.name != sample.name);
        self.samples.iter().enumerate().filter(is_first).map(|(_, sample)| sample.name.clone()).collect()
    }

    fn of(&self, name: &str) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(move |sample| sample.name == name)
    }

    /// Zero for what was not measured, as is [`Self::latency`].
    pub fn rate(&self, name: &str) -> f64 {
        median(self.of(name).map(|sample| sample.rate))
    }

    /// In milliseconds.
    pub fn latency(&self, name: &str) -> f64 {
        median(self.latencies.iter().filter(|it| it.0 == name).map(|it| it.1.as_secs_f64() * 1e3))
    }

    fn table(&self) -> Table {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        let header = "|calls/s|range|p50 of one, ms|client µs|server µs|Postgres µs|calls a commit|WAL bytes|";
        table.set_header(header.split('|'));
        let fastest = self.samples.iter().map(|sample| sample.rate).fold(0.0, f64::max);
        let shown = |figure: f64, digits| if figure.is_normal() { format!("{figure:.digits$}") } else { String::new() };
        for name in self.names() {
            let rates = || self.of(&name).map(|sample| sample.rate);
            let range = format!("{:.0}-{:.0}", rates().fold(f64::MAX, f64::min), rates().fold(0.0, f64::max));
            let mut row = vec![name.clone(), shown(self.rate(&name), 0), range, shown(self.latency(&name), 2)];
            row.extend(
                (0..5).map(|cost| shown(median(self.of(&name).filter_map(|it| it.costs.get(cost).copied())), 0)),
            );
            row.push(format!("{:<20}", "█".repeat((20.0 * self.rate(&name) / fastest).ceil() as usize)));
            table.add_row(row);
        }
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        table
    }

    /// Prints everything, and gives the ratios as JSON.
    pub fn print(self) -> Vec<Value> {
        if !self.samples.is_empty() {
            println!("\n{}", self.table());
        }
        println!("\n{}", self.notes.join("\n"));
        self.ratios.iter().for_each(|(measure, ratio)| println!("{measure:<36}{ratio:>6.2}"));
        self.ratios.into_iter().map(|(measure, ratio)| json!({"measure": measure, "ratio": ratio})).collect()
    }
}
