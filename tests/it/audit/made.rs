//! A database with made-up entries and no gate, for the tests that need a long log or full control of the sealer.

use std::sync::Arc;

use finalgate::{
    audit::sealer::Sealer,
    model::Time,
    pb::{self, log_entry::Event},
    store::audit::Log,
};
use prost::Message;
use sqlx::{PgExecutor, PgPool};

use super::tree::signers;
use crate::support::postgres;

pub const TENANT: &str = "acme";

pub struct Made {
    pub log: Log,
    pub sql: PgPool,
    pub size: u64,
}

/// Ten entries share each second.
pub fn time_of(seq: u64) -> Time {
    Time::seconds(1_700_000_000 + seq as i64 / 10)
}

/// An entry whose run is named by `run` and whose actor by `actor`.
pub fn entry(run: &str, actor: &str) -> pb::LogEntry {
    pb::LogEntry { run_id: run.into(), actor: actor.into(), ..Default::default() }
}

pub fn note(bytes: usize) -> pb::LogEntry {
    pb::LogEntry { event: Some(Event::ManualEffect(pb::ManualEffect { note: "x".repeat(bytes) })), ..entry("big", "a") }
}

impl Made {
    pub async fn new() -> Self {
        let url = postgres().create_database().unwrap();
        let sql = PgPool::connect(&url).await.unwrap();
        sqlx::migrate!().run(&sql).await.unwrap();
        sqlx::query("insert into tenants values ($1, 0, 0, 0, now())").bind(TENANT).execute(&sql).await.unwrap();
        Self { log: Log::open(&url, 4).unwrap(), sql, size: 0 }
    }

    pub fn sealer(&self, seeds: &[u8]) -> Sealer {
        Sealer::new(self.log.clone(), Arc::new(signers(seeds)), Arc::default())
    }

    pub async fn append(&mut self, count: u64, entry: impl Fn(u64) -> pb::LogEntry) {
        let range = self.size..self.size + count;
        let statement = "with moved as (update tenants set log_size = log_size + cardinality($2) where name = $1) \
            insert into log (tenant, seq, at, entry) select $1, seq, to_timestamp(at), entry \
            from unnest($2::bigint[], $3::bigint[], $4::bytea[]) as new (seq, at, entry)";
        let query = (sqlx::query(statement).bind(TENANT))
            .bind(range.clone().map(|seq| seq as i64).collect::<Vec<_>>())
            .bind(range.clone().map(|seq| time_of(seq).as_micros() / 1_000_000).collect::<Vec<_>>())
            .bind(range.map(|seq| entry(seq).encode_to_vec()).collect::<Vec<_>>());
        query.execute(&self.sql).await.unwrap();
        self.size += count;
    }

    pub async fn seal_all(&self, sealer: &mut Sealer) {
        self.log.due(&[], Default::default()).await.unwrap();
        while sealer.seal(TENANT).await.unwrap() > 0 {}
    }
}

/// Runs statements as a superuser who has switched the log's guard off.
pub async fn tamper(sql: impl PgExecutor<'_>, statements: &str) {
    let script = format!("set local session_replication_role = replica; {statements}");
    sqlx::raw_sql(sqlx::AssertSqlSafe(script)).execute(sql).await.unwrap();
}
