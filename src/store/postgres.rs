//! Loading and committing on Postgres.

use std::sync::Arc;

use sqlx::{
    Arguments, Encode, Row, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgArguments, PgHasArrayType, PgRow, PgTypeInfo, types::Oid},
};

use super::{
    pool::{Pool, Session, Statement},
    server, warnings,
};
use crate::{
    model::{Error, Result, Time},
    pb::ErrorReason,
    rules::state::{Address, Changes, Committed, Found, LARGE_BYTES, Landing, Loaded, RowWrite, Stamp, Wants, queues},
};

const SERIALIZATION_FAILURE: &str = "40001";
const LOCK_NOT_AVAILABLE: &str = "55P03";
const LOAD: &str = include_str!("sql/rows_load.sql");
const LOAD_AND_SCAN: &str = concat!(include_str!("sql/rows_load.sql"), include_str!("sql/rows_scan.sql"));

#[derive(Clone)]
pub struct Postgres {
    pool: Arc<Pool>,
    url: String,
}

/// The driver's text can quote data, so it goes to the log and not to the caller.
pub(super) fn failure(error: sqlx::Error) -> Error {
    tracing::warn!(%error, "a database call failed");
    // Bad data, a broken constraint or a limit: the statement was rolled back, and would fail again.
    let code = error.as_database_error().and_then(|error| error.code());
    if code.is_some_and(|code| ["22", "23", "54"].iter().any(|class| code.starts_with(class))) {
        return Error::internal("the database refused the request's writes");
    }
    unavailable()
}

pub(super) fn unavailable() -> Error {
    Error::new(ErrorReason::Unavailable, "the database is unavailable")
}

impl Postgres {
    pub async fn connect(url: &str) -> Result<Self> {
        server::migrate(url, &[]).await?;
        Ok(Self { pool: Pool::new(server::options(url)?), url: url.to_owned() })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub(super) async fn session(&self) -> Result<Session> {
        self.pool.session().await
    }

    async fn pairs<T>(&self, statement: Statement<'_>) -> Result<Vec<(String, T)>>
    where
        T: for<'r> sqlx::Decode<'r, sqlx::Postgres> + Type<sqlx::Postgres>,
    {
        let rows = self.session().await?.fetch(statement).await.map_err(failure)?;
        rows.iter().map(sqlx::FromRow::from_row).collect::<sqlx::Result<_>>().map_err(failure)
    }

    pub(super) async fn due_queues(&self) -> Result<Vec<(String, String)>> {
        self.pairs(sqlx::query(include_str!("sql/queues_list_due.sql")).bind(queues::LIST)).await
    }

    /// Every tenant, with the outboxes in which rows wait.
    pub async fn outboxes(&self) -> Result<Vec<(String, Vec<String>)>> {
        self.pairs(sqlx::query(include_str!("sql/outboxes_list.sql")).bind(queues::outbox(""))).await
    }
}

/// A row's `ctid`, for which the driver has no type.
struct Tid(Address);

impl Type<sqlx::Postgres> for Tid {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(27))
    }
}

impl PgHasArrayType for Tid {
    fn array_type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(1010))
    }
}

impl Encode<'_, sqlx::Postgres> for Tid {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }
}

fn column<'a, T, C>(items: &'a [T], of: impl Fn(&'a T) -> C) -> Vec<C> {
    items.iter().map(of).collect()
}

fn bind_rows<'q>(query: Statement<'q>, rows: &[RowWrite]) -> Statement<'q> {
    query
        .bind(column(rows, |row| &*row.key))
        .bind(column(rows, |row| row.record.bytes.as_slice()))
        .bind(column(rows, |row| row.delta))
        .bind(column(rows, |row| row.record.place.as_ref().map(|place| &*place.queue)))
        .bind(column(rows, |row| row.record.place.as_ref().map(|place| place.due.as_micros())))
}

fn commit_statement<'q>(tenant: &str, changes: &Changes) -> Statement<'q> {
    let guards = changes.guards.as_ref();
    let counters = guards.map_or(&[][..], |guards| &guards.counters);
    let reads = guards.map(|guards| Vec::from_iter(guards.standing.iter().chain(&guards.others)));
    let rows = changes.inserts.iter().chain(&changes.updates).map(|row| row.key.len() + row.record.bytes.len());
    let mut arguments = PgArguments::default();
    arguments
        .reserve(0, rows.chain(changes.entries.iter().map(|entry| entry.bytes.len())).map(|bytes| bytes + 64).sum());
    let query = sqlx::query_with(include_str!("sql/batch_commit.sql"), arguments)
        .bind(tenant)
        .bind(changes.base.version)
        .bind(changes.base.epoch)
        .bind(changes.version)
        .bind(changes.new_epoch)
        .bind(changes.deadline.map(Time::as_micros))
        .bind(reads.as_ref().map(|reads| column(reads, |(key, _)| &**key)))
        .bind(reads.as_ref().map(|reads| column(reads, |(_, version)| *version)))
        .bind(guards.map_or(0, |guards| guards.standing.len() as i32))
        .bind(column(counters, |(key, _)| &**key))
        .bind(column(counters, |(_, bounds)| *bounds.start()))
        .bind(column(counters, |(_, bounds)| *bounds.end()));
    bind_rows(bind_rows(query, &changes.inserts), &changes.updates)
        .bind(column(&changes.updates, |row| row.address.map(Tid)))
        .bind(column(&changes.deletes, |key| &**key))
        .bind(column(&changes.entries, |entry| entry.bytes.as_slice()))
}

impl Session {
    pub(super) async fn load(&mut self, tenant: &str, wants: &Wants) -> Result<Loaded> {
        let scans = &wants.scans;
        let mut query = sqlx::query(if scans.is_empty() { LOAD } else { LOAD_AND_SCAN })
            .bind(tenant)
            .bind(&wants.keys)
            .bind(&wants.large)
            .bind(LARGE_BYTES as i32);
        if !scans.is_empty() {
            query = query
                .bind(column(scans, |scan| scan.queue.as_str()))
                .bind(column(scans, |scan| scan.after.as_ref().map_or(i64::MIN, |(due, _)| due.as_micros())))
                .bind(column(scans, |scan| scan.after.as_ref().map_or("", |(_, key)| key)))
                .bind(column(scans, |scan| scan.only_due))
                .bind(column(scans, |scan| scan.limit as i64))
                .bind(column(scans, |scan| wants.lot.filter(|_| scan.any_part).map(i32::from)));
        }
        let rows = self.fetch(query).await.map_err(failure)?;

        let mut loaded = Loaded::default();
        loaded.rows.resize_with(wants.keys.len(), || None);
        loaded.scans.resize_with(scans.len(), Vec::new);
        rows.into_iter().try_for_each(|row| take_row(&mut loaded, &row)).map_err(failure)?;
        if loaded.now == Time::default() {
            tracing::warn!("the database's address leads to a standby");
            self.start_afresh();
            return Err(unavailable());
        }
        Ok(loaded)
    }

    pub(super) async fn commit(&mut self, tenant: &str, changes: &Changes) -> Result<Option<Committed>> {
        let (result, warned) = warnings::noticing(self.fetch(commit_statement(tenant, changes))).await;
        let code = result.as_ref().err().and_then(|error| Some(error.as_database_error()?.code()?.into_owned()));
        match code.as_deref() {
            Some(SERIALIZATION_FAILURE) => Ok(None),
            Some(LOCK_NOT_AVAILABLE) => {
                let terminate = sqlx::query(include_str!("sql/lock_holder_terminate_if_stalled.sql")).bind(tenant);
                self.fetch(terminate).await.map_err(failure).map(|_| None)
            }
            None if warned => {
                tracing::warn!("a commit came back with a warning, and may not be replicated; see the database's log");
                Err(unavailable())
            }
            _ => result.map_err(failure)?.first().map(committed).transpose().map_err(failure),
        }
    }
}

fn committed(row: &PgRow) -> sqlx::Result<Committed> {
    let (landing, first_seq, at): (i32, i64, i64) = sqlx::FromRow::from_row(row)?;
    let landing = match landing {
        1 => Landing::Alone,
        2 => Landing::AfterOthers,
        _ => Landing::InNewEpoch,
    };
    Ok(Committed { landing, first_seq: first_seq.unsigned_abs(), at: Time::micros(at) })
}

fn take_row(loaded: &mut Loaded, row: &PgRow) -> sqlx::Result<()> {
    let integer = |column| row.try_get_unchecked::<Option<i64>, usize>(column).map(Option::unwrap_or_default);
    let (part, number, version, amount) = (row.try_get_unchecked::<i32, _>(0)?, integer(1)?, integer(3)?, integer(4)?);
    let Ok(part) = usize::try_from(part) else {
        (loaded.now, loaded.stamp) = (Time::micros(number), Stamp { version, epoch: amount });
        return Ok(());
    };
    let size = row.try_get_unchecked::<i32, _>(6)?.unsigned_abs() as usize;
    let found = Found { version, amount, size, address: row.try_get_unchecked(5)?, value: row.try_get_unchecked(7)? };
    if let Some(met) = part.checked_sub(1).and_then(|scan| loaded.scans.get_mut(scan)) {
        met.push((Time::micros(number), row.try_get_unchecked(2)?, found));
    } else if let Some(place) = usize::try_from(number - 1).ok().and_then(|index| loaded.rows.get_mut(index)) {
        *place = Some(found);
    }
    Ok(())
}
