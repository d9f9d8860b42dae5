//! A hand-written transaction for each call, run by pgbench on the gate's own Postgres.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::common::{
    gate::Gate,
    load::Timing,
    process::output,
    workload::{Call, LIMIT, PRINCIPALS, REGIONS, RESOURCES, STRIDE, TOOLS},
};

pub struct Transaction<'a> {
    gate: &'a Gate,
    url: String,
    script: PathBuf,
    /// The size of its pool.
    pub clients: usize,
    prepared: usize,
}

impl<'a> Transaction<'a> {
    /// With the size of pool that suits it best. 256 connections would only queue for the shared budget.
    pub fn tuned(gate: &'a Gate, dir: &Path) -> Result<Self> {
        let (url, script) = (gate.postgres.create_database()?, dir.join("transaction.sql"));
        fs::write(&script, include_str!("transaction.sql"))?;
        gate.psql(&url, include_str!("schema.sql"))?;
        let rows = format!(
            "insert into principals select n, true, n % {TOOLS}, n % {REGIONS} from generate_series(0, {PRINCIPALS} - 1) n;
            insert into runs select id, id, true from principals;
            insert into facts select n, 1, n % {REGIONS}, false from generate_series(0, {RESOURCES} - 1) n;
            insert into budgets select n, 0, 1e9 from generate_series(-1, {PRINCIPALS} - 1) n;"
        );
        gate.psql(&url, &rows)?;
        let (mut transaction, mut best) = (Self { gate, url, script, clients: 0, prepared: 0 }, (0.0, 1));
        for clients in [1, 2, 4, 8, 16] {
            transaction.clients = clients;
            let calls = transaction.prepare(1600)?;
            let rate = transaction.decide(calls)?.rate();
            if rate > best.0 {
                best = (rate, clients);
            }
        }
        Ok(Self { clients: best.1, ..transaction })
    }

    /// Stores the workload's next calls, as confirmed intents.
    pub fn prepare(&mut self, count: usize) -> Result<Range<usize>> {
        let (start, end) = (self.prepared, self.prepared + count);
        self.prepared = end;
        let arguments = Call::nth(start).arguments();
        let rows = format!(
            "insert into intents
            select n, n % {PRINCIPALS}, n % {TOOLS}, n * {STRIDE} % {RESOURCES}, 1, 1 + n % {LIMIT}, sha256(int8send(n)),
                $${arguments}$$, now() + interval '1 hour'
            from generate_series({start}::bigint, {end} - 1) n;
            analyze;"
        );
        self.gate.psql(&self.url, &rows).map(|_| start..end)
    }

    pub fn decide(&self, Range { start, end }: Range<usize>) -> Result<Timing> {
        let clients = self.clients;
        let each = (end - start) / clients;
        let mut pgbench = Command::new(self.gate.postgres.bin_dir().join("pgbench"));
        pgbench.env_clear().args(["--no-vacuum", "--protocol=prepared", "-Dturn=-1", "--file"]).arg(&self.script);
        pgbench.args([format!("-Dfirst={start}"), format!("-Dclients={clients}"), format!("-Dlimit={LIMIT}")]);
        let printed = output(pgbench.args([format!("-c{clients}"), format!("-t{each}")]).arg(&self.url))?;
        let rate = printed.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse::<f64>().ok());

        let (calls, rate) = (each * clients, rate.context("pgbench printed no rate")?);
        let count = format!("select count(*) from outbox where intent >= {start} and intent < {end}");
        ensure!(self.gate.psql(&self.url, &count)? == calls.to_string(), "the transaction didn't allow every call");
        Ok(Timing { calls, elapsed: Duration::from_secs_f64(calls as f64 / rate), ..Timing::default() })
    }
}
