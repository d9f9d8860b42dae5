//! Reading the log, its tree and its index, on connections that are not the gate's.

mod gauges;
mod sealing;
mod state;

use std::{ops::Range, time::Duration};

pub use gauges::Backlog;
pub use sealing::{IndexRow, Seal};
use sqlx::{
    Connection, Executor, PgExecutor, PgPool, Row,
    postgres::{PgPoolOptions, PgRow},
};

use crate::{
    model::{Error, Result, Time},
    pb::{ErrorReason, RawEntry, Tile},
};

/// A read stops with the row that brings it to this many bytes.
pub const PAGE_BYTES: usize = 1 << 20;
/// Longer than the wait for a connection and the statement timeout together.
const PATIENCE: Duration = Duration::from_secs(35);
/// From the Unix epoch to Postgres's, in microseconds.
const POSTGRES_EPOCH: i64 = 946_684_800_000_000;

/// Every statement here walks an index, and must go on doing so whatever the statistics say of a young table.
const SESSION: &str = "set statement_timeout = '20s'; set idle_in_transaction_session_timeout = '20s'; \
    set default_transaction_isolation = 'read committed'; set plan_cache_mode = force_generic_plan; \
    set enable_seqscan = off; set enable_bitmapscan = off; set jit = off; set max_parallel_workers_per_gather = 0";

/// A few connections to one server, opened when needed. None is held between two statements of a query.
#[derive(Clone)]
pub struct Log(PgPool);

/// Where a tenant's log stands.
pub struct Bounds {
    pub size: u64,
    pub sealed: u64,
    /// The positions that were committed within the times asked for.
    pub span: Range<u64>,
}

/// The nearest rows of one slot of the index.
pub struct Look {
    pub slot: i64,
    pub most: usize,
    /// No row that is wanted starts before this.
    pub floor: u64,
}

/// A checkpoint as it is stored.
#[derive(Default)]
pub struct Head {
    pub checkpoint: String,
    pub size: u64,
    pub log_size: u64,
}

/// Entries in the order asked for. Any that have been removed from the table are left out.
pub struct Page {
    pub entries: Vec<RawEntry>,
    /// The position of the last entry, if the page ended there for its size.
    pub cut_after: Option<u64>,
}

impl Log {
    /// A connection that leads to a standby is refused, or it could outlive a failover there.
    pub fn open(url: &str, connections: u32) -> Result<Self> {
        Self::on(url, connections, true)
    }

    pub fn on_replica(url: &str, connections: u32) -> Result<Self> {
        Self::on(url, connections, false)
    }

    fn on(url: &str, connections: u32, needs_primary: bool) -> Result<Self> {
        let options = PgPoolOptions::new()
            .max_connections(connections)
            .acquire_timeout(Duration::from_secs(10))
            .idle_timeout(Duration::from_secs(60))
            .test_before_acquire(false)
            .before_acquire(|connection, about| {
                Box::pin(async move { Ok(about.idle_for < Duration::from_secs(2) || connection.ping().await.is_ok()) })
            })
            .after_connect(move |connection, _| {
                Box::pin(async move {
                    if needs_primary
                        && sqlx::query_scalar("select pg_is_in_recovery()").fetch_one(&mut *connection).await?
                    {
                        return Err(sqlx::Error::Protocol("the database's address leads to a standby".to_owned()));
                    }
                    connection.execute(SESSION).await.map(drop)
                })
            });
        Ok(Self(options.connect_lazy_with(super::server::options(url)?.application_name("finalgate audit"))))
    }

    pub async fn bounds(&self, tenant: &str, since: Option<Time>, until: Option<Time>) -> Result<Bounds> {
        let query = sqlx::query_as(include_str!("log_bounds.sql"))
            .bind(tenant)
            .bind(since.map(Time::as_micros))
            .bind(until.map(Time::as_micros));
        let (size, sealed, start, end): (i64, i64, Option<i64>, Option<i64>) =
            query.fetch_one(&self.0).answered().await?;
        let span = unsigned(start.unwrap_or(0))..unsigned(end.unwrap_or(size));
        Ok(Bounds { size: unsigned(size), sealed: unsigned(sealed), span })
    }

    /// The size of each of these tenants' logs.
    pub async fn sizes(&self, tenants: &[String]) -> Result<Vec<(String, u64)>> {
        let query = sqlx::query_as(include_str!("sizes_get.sql")).bind(tenants);
        let rows = query.fetch_all(&self.0).answered().await?;
        Ok(rows.into_iter().map(|(tenant, size)| (tenant, unsigned(size))).collect())
    }

    pub async fn head(&self, tenant: &str) -> Result<Head> {
        let query = sqlx::query_as::<_, (String, i64, i64)>(include_str!("head_get.sql")).bind(tenant);
        Ok(query.fetch_optional(&self.0).answered().await?.map(Head::from).unwrap_or_default())
    }

    pub async fn range(&self, tenant: &str, range: Range<u64>) -> Result<Page> {
        read_range(&self.0, tenant, range).await
    }

    pub async fn picks(&self, tenant: &str, positions: &[u64]) -> Result<Page> {
        let query = sqlx::query(include_str!("log_picks.sql"))
            .bind(tenant)
            .bind(positions.iter().copied().map(signed).collect::<Vec<_>>())
            .bind(PAGE_BYTES as i64);
        Ok(Page::of(query.try_map(raw_entry).fetch_all(&self.0).answered().await?))
    }

    /// The values of as many of these rows of state as fit in a page.
    pub async fn values(&self, tenant: &str, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let query = sqlx::query_scalar(include_str!("state_values.sql")).bind(tenant).bind(keys);
        query.bind(PAGE_BYTES as i64).fetch_all(&self.0).answered().await
    }

    /// The tiles that exist among these levels and indexes.
    pub async fn tiles(&self, tenant: &str, places: &[(u32, u64)]) -> Result<Vec<Tile>> {
        read_tiles(&self.0, tenant, places).await
    }

    /// For each slot, its rows that overlap `range`.
    pub async fn lookup(
        &self,
        tenant: &str,
        slots: &[Look],
        range: Range<u64>,
        newest_first: bool,
    ) -> Result<Vec<Vec<IndexRow>>> {
        let query = sqlx::query_as(include_str!("index_lookup.sql"))
            .bind(tenant)
            .bind(slots.iter().map(|look| look.slot).collect::<Vec<_>>())
            .bind(slots.iter().map(|look| signed(look.most as u64)).collect::<Vec<_>>())
            .bind(slots.iter().map(|look| signed(look.floor)).collect::<Vec<_>>())
            .bind(signed(range.start))
            .bind(signed(range.end))
            .bind(newest_first);
        let rows: Vec<(i64, i64, i64, Vec<u8>)> = query.fetch_all(&self.0).answered().await?;
        let mut found: Vec<_> = slots.iter().map(|_| Vec::new()).collect();
        for (place, first, until, postings) in rows {
            let place = unsigned(place - 1) as usize;
            if let (Some(rows), Some(Look { slot, .. })) = (found.get_mut(place), slots.get(place)) {
                rows.push(IndexRow::from((*slot, first, until, postings)));
            }
        }
        Ok(found)
    }
}

impl Page {
    fn of(entries: Vec<RawEntry>) -> Self {
        let full = entries.iter().map(|entry| entry.data.len()).sum::<usize>() >= PAGE_BYTES;
        Self { cut_after: entries.last().filter(|_| full).map(|entry| entry.seq), entries }
    }
}

impl From<(String, i64, i64)> for Head {
    fn from((checkpoint, size, log_size): (String, i64, i64)) -> Self {
        Self { checkpoint, size: unsigned(size), log_size: unsigned(log_size) }
    }
}

async fn read_range(database: impl PgExecutor<'_>, tenant: &str, range: Range<u64>) -> Result<Page> {
    let query = sqlx::query(include_str!("log_range.sql"))
        .bind(tenant)
        .bind(signed(range.start))
        .bind(signed(range.end))
        .bind(PAGE_BYTES as i64);
    Ok(Page::of(query.try_map(raw_entry).fetch_all(database).answered().await?))
}

async fn read_tiles(database: impl PgExecutor<'_>, tenant: &str, places: &[(u32, u64)]) -> Result<Vec<Tile>> {
    let (levels, indexes): (Vec<_>, Vec<_>) = places.iter().map(|&(level, at)| (level as i32, signed(at))).unzip();
    let query = sqlx::query_as(include_str!("tiles_at.sql")).bind(tenant).bind(levels).bind(indexes);
    let rows: Vec<(i32, i64, Vec<u8>)> = query.fetch_all(database).answered().await?;
    Ok(rows.into_iter().map(|(level, at, hashes)| Tile { level: level as u32, index: unsigned(at), hashes }).collect())
}

fn raw_entry(row: PgRow) -> sqlx::Result<RawEntry> {
    // A timestamptz travels as a count of microseconds. Converting it in SQL would go through `numeric`.
    let at = Time::micros(row.try_get_unchecked::<i64, _>(1)?.saturating_add(POSTGRES_EPOCH));
    Ok(RawEntry { seq: unsigned(row.try_get(0)?), at: Some(at), data: row.try_get(2)? })
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn unsigned(number: i64) -> u64 {
    number.try_into().unwrap_or(0)
}

/// The driver has no keepalive, so it would wait for ever for a server that has vanished.
trait Answered<T>: Future<Output = sqlx::Result<T>> + Sized {
    async fn answered(self) -> Result<T> {
        let result =
            tokio::time::timeout(PATIENCE, self).await.unwrap_or_else(|late| Err(sqlx::Error::Io(late.into())));
        result.map_err(|error| {
            tracing::warn!(%error, "a statement on the log failed");
            Error::new(ErrorReason::Unavailable, "the log's database did not answer")
        })
    }
}

impl<T, F: Future<Output = sqlx::Result<T>>> Answered<T> for F {}
