//! A long log, made in minutes: the decisions of real traffic are copied in under new ids, and the gate seals them.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use finalgate::{
    Client,
    pb::{self, LogEntry, log_entry::Event},
};
use prost::Message;
use sqlx::{Connection, Executor, PgConnection};

use crate::common::{
    gate::{Gate, TENANT},
    process::{cpu, family_cpu, settle},
};

/// The start and the end of COPY's binary format.
const OPENING: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const CLOSING: &[u8] = b"\xff\xff";
/// An id starts with this many digits of the time. A copy's number takes their place.
const PREFIX: usize = 4;

pub struct History {
    sql: PgConnection,
    /// The real decisions.
    originals: Vec<LogEntry>,
    arguments: HashMap<String, Vec<u8>>,
    pub decisions: usize,
}

fn decision(entry: &mut LogEntry) -> Option<&mut pb::Decision> {
    match &mut entry.event {
        Some(Event::Decision(decision)) => Some(decision),
        _ => None,
    }
}

fn rename(entry: &mut LogEntry, copy: usize) -> Option<&pb::Decision> {
    let (decision, prefix) = (decision(entry)?, format!("{:0PREFIX$x}", 0x8000 + copy));
    let case = decision.case.as_mut()?;
    let consequence = case.intent.as_mut()?.consequence.as_mut()?;
    for id in [&mut decision.id, &mut case.run.as_mut()?.id, &mut consequence.run_id, &mut consequence.intent_id] {
        id.replace_range(..PREFIX, &prefix);
    }
    Some(decision)
}

fn row(out: &mut Vec<u8>, fields: &[&[u8]]) {
    out.extend((fields.len() as u16).to_be_bytes());
    for field in fields {
        out.extend((field.len() as u32).to_be_bytes());
        out.extend(*field);
    }
}

impl History {
    pub async fn of(gate: &Gate) -> Result<Self> {
        let mut sql = PgConnection::connect(&gate.database_url).await?;
        let entries: Vec<Vec<u8>> =
            sqlx::query_scalar("select entry from log order by seq").fetch_all(&mut sql).await?;
        let mut originals: Vec<_> = entries.iter().map(|it| LogEntry::decode(&**it)).collect::<Result<_, _>>()?;
        originals.retain_mut(|entry| decision(entry).is_some());
        let query = sqlx::query_as("select substr(key, 11 + $1), value from state where key like 'arguments/%'");
        let arguments = query.bind(PREFIX as i32).fetch_all(&mut sql).await?.into_iter().collect();
        // This halves what the copying writes. Nothing that is measured afterwards writes to the table.
        sql.execute("alter table log set unlogged; alter table log set (autovacuum_enabled = false)").await?;
        Ok(Self { sql, decisions: originals.len(), originals, arguments })
    }

    /// Gives the time that sealing took, and the CPU time that it used in the gate and in Postgres, for each entry.
    pub async fn grow(&mut self, gate: &Gate, auditor: &Client, decisions: usize) -> Result<[Duration; 3]> {
        let end = "select log_size, (extract(epoch from committed_at - '2000-01-01Z') * 1e6)::bigint from tenants";
        let (start, mut at): (i64, i64) = sqlx::query_as(end).fetch_one(&mut self.sql).await?;
        let (mut seq, real) = (start, self.originals.len());
        while self.decisions < decisions {
            let (copy, first) = (self.decisions / real, self.decisions % real);
            let (mut log, mut state) = (Vec::new(), Vec::new());
            for entry in self.originals.iter_mut().skip(first).take(decisions - self.decisions) {
                let decision = rename(entry, copy).context("a decision has no case")?;
                if decision.case().intent().advisory_decision_id.is_empty() {
                    let id = decision.case().intent().id();
                    let arguments = self.arguments.get(id.split_at(PREFIX).1).context("an intent has no arguments")?;
                    row(&mut state, &[&[0; 8], TENANT.as_bytes(), format!("arguments/{id}").as_bytes(), arguments]);
                }
                row(&mut log, &[&seq.to_be_bytes(), &at.to_be_bytes(), TENANT.as_bytes(), &entry.encode_to_vec()]);
                (seq, at, self.decisions) = (seq + 1, at + 1, self.decisions + 1);
            }
            self.copy("copy log (seq, at, tenant, entry) from stdin binary", &log).await?;
            self.copy("copy state (version, tenant, key, value) from stdin binary", &state).await?;
        }
        self.sql.execute("vacuum (analyze) log, state").await?;

        let (serving, postgres) = (gate.process.pid(), gate.postgres.pid());
        settle(&[serving, postgres]).await;
        let (started, used) = (Instant::now(), [cpu(serving), family_cpu(postgres)]);
        let announce = "update tenants set log_size = $1, committed_at = (select at from log where tenant = name and seq = $1 - 1)";
        sqlx::query(announce).bind(seq).execute(&mut self.sql).await?;
        while auditor.audit().get_checkpoint(pb::GetCheckpointRequest {}).await?.get_ref().tree_size < seq as u64 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let spent = [started.elapsed(), cpu(serving) - used[0], family_cpu(postgres).saturating_sub(used[1])];
        settle(&[serving, postgres]).await;
        Ok(spent.map(|time| time / (seq - start).max(1) as u32))
    }

    async fn copy(&mut self, statement: &str, rows: &[u8]) -> Result<()> {
        let mut copy = self.sql.copy_in_raw(statement).await?;
        for part in [OPENING].into_iter().chain(rows.chunks(1 << 20)).chain([CLOSING]) {
            copy.send(part).await?;
        }
        Ok(copy.finish().await.map(drop)?)
    }

    /// The bytes of the log, and of its tree and index, for each entry.
    pub async fn bytes(&mut self) -> Result<(i64, i64)> {
        let sizes = "select pg_total_relation_size('log') / log_size, \
            (pg_total_relation_size('log_tiles') + pg_total_relation_size('log_index')) / log_size from tenants";
        Ok(sqlx::query_as(sizes).fetch_one(&mut self.sql).await?)
    }
}
