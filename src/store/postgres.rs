//! The store on Postgres.

use std::time::Duration;

use sqlx::{
    ConnectOptions, Connection, PgPool, Row,
    pool::PoolConnection,
    postgres::{PgArguments, PgConnectOptions, PgPoolOptions},
    query::Query,
};

use crate::{
    model::{Error, Result, Time},
    pb::ErrorReason,
    rules::state::{Changes, Found, LARGE_BYTES, Landing, Loaded, Place, RowWrite, Stamp, Wants, queues},
};

const CONNECTIONS: u32 = 8;
/// After this long without an answer, the connection is given up for lost.
const PATIENCE: Duration = Duration::from_secs(60);
const SERIALIZATION_FAILURE: &str = "40001";
const LOCK_NOT_AVAILABLE: &str = "55P03";

#[derive(Clone)]
pub struct Postgres {
    pool: PgPool,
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

fn unavailable() -> Error {
    Error::new(ErrorReason::Unavailable, "the database is unavailable")
}

impl Postgres {
    pub async fn connect(url: &str) -> Result<Self> {
        let options: PgConnectOptions =
            url.parse().map_err(|error| Error::invalid("DATABASE_URL", format!("is not a Postgres URL: {error}")))?;
        let options = options.application_name("finalgate").disable_statement_logging();
        let at_start = |what: &str, error: &dyn std::error::Error| {
            Error::new(ErrorReason::Unavailable, format!("can't {what}: {error}"))
        };

        let mut first = options.connect().await.map_err(|error| at_start("connect to the database", &error))?;
        // Even a migration with nothing to do needs rights that a gate's role should not have.
        let applied = sqlx::query_scalar("select checksum from _sqlx_migrations where success order by version");
        let applied: Vec<Vec<u8>> = applied.fetch_all(&mut first).await.unwrap_or_default();
        let migrations = sqlx::migrate!();
        if !migrations.iter().map(|migration| &*migration.checksum).eq(&applied) {
            migrations.run(&mut first).await.map_err(|error| at_start("migrate the database", &error))?;
        }
        first.close().await.map_err(failure)?;

        let pool = PgPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(Duration::from_secs(5))
            .test_before_acquire(false)
            .after_connect(|connection, _| {
                Box::pin(async {
                    sqlx::query(include_str!("sql/session_configure.sql")).execute(connection).await.map(drop)
                })
            })
            .connect_lazy_with(options);
        Ok(Self { pool, url: url.to_owned() })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub(super) async fn session(&self) -> Result<Session> {
        self.pool.acquire().await.map(Session).map_err(failure)
    }

    pub(super) async fn due_queues(&self) -> Result<Vec<(String, String)>> {
        let query = sqlx::query_as(include_str!("sql/queues_list_due.sql")).bind(queues::LIST);
        query.fetch_all(&self.pool).await.map_err(failure)
    }
}

pub struct Session(PoolConnection<sqlx::Postgres>);

type Statement<'q> = Query<'q, sqlx::Postgres, PgArguments>;

fn column<'a, T, C>(items: &'a [T], of: impl Fn(&'a T) -> C) -> Vec<C> {
    items.iter().map(of).collect()
}

fn bind_places<'q, T>(query: Statement<'q>, items: &[T], place: impl Fn(&T) -> Option<&Place>) -> Statement<'q> {
    query
        .bind(column(items, |item| place(item).map(|place| &*place.queue)))
        .bind(column(items, |item| place(item).map(|place| place.due.as_micros())))
}

fn bind_rows<'q>(query: Statement<'q>, rows: &[RowWrite]) -> Statement<'q> {
    let query = query.bind(column(rows, |row| &*row.key)).bind(column(rows, |row| row.value.as_slice()));
    bind_places(query, rows, |row| row.place.as_ref())
}

impl Session {
    /// A statement is never cancelled. If it doesn't return, its connection is closed and its outcome unknown.
    async fn fetch(&mut self, query: Statement<'_>) -> Result<sqlx::Result<Vec<sqlx::postgres::PgRow>>> {
        tokio::time::timeout(PATIENCE, query.fetch_all(&mut *self.0)).await.map_err(|_| {
            self.0.close_on_drop();
            unavailable()
        })
    }

    pub(super) async fn load(&mut self, tenant: &str, wants: &Wants) -> Result<Loaded> {
        let scans = &wants.scans;
        let query = sqlx::query(include_str!("sql/rows_load.sql"))
            .bind(tenant)
            .bind(&wants.keys)
            .bind(&wants.large)
            .bind(LARGE_BYTES as i32)
            .bind(column(scans, |scan| scan.queue.as_str()))
            .bind(column(scans, |scan| scan.after.as_ref().map_or(i64::MIN, |(due, _)| due.as_micros())))
            .bind(column(scans, |scan| scan.after.as_ref().map_or("", |(_, key)| key)))
            .bind(column(scans, |scan| scan.only_due))
            .bind(column(scans, |scan| scan.limit as i64));
        let rows = self.fetch(query).await?.map_err(failure)?;

        let mut loaded = Loaded::default();
        loaded.rows.resize_with(wants.keys.len(), || None);
        loaded.scans.resize_with(scans.len(), Vec::new);
        rows.iter().try_for_each(|row| take_row(&mut loaded, row)).map_err(failure)?;
        Ok(loaded)
    }

    pub(super) async fn commit(&mut self, tenant: &str, changes: &Changes) -> Result<Landing> {
        let counters = &changes.counters;
        let query = sqlx::query(include_str!("sql/batch_commit.sql"))
            .bind(tenant)
            .bind(changes.base.version)
            .bind(changes.base.epoch)
            .bind(changes.version)
            .bind(changes.new_epoch)
            .bind(changes.deadline.map(Time::as_micros))
            .bind(changes.versions.as_ref().map(|versions| column(versions, |(key, _)| &**key)))
            .bind(changes.versions.as_ref().map(|versions| column(versions, |(_, version)| *version)))
            .bind(column(counters, |counter| &*counter.key))
            .bind(column(counters, |counter| counter.low))
            .bind(column(counters, |counter| counter.high))
            .bind(column(counters, |counter| counter.delta));
        let query = bind_places(query, counters, |counter| counter.place.as_ref());
        let query = bind_rows(bind_rows(query, &changes.inserts), &changes.updates);
        let result = self.fetch(query.bind(column(&changes.deletes, |key| &**key)).bind(&changes.entries)).await?;

        let code = result.as_ref().err().and_then(|error| Some(error.as_database_error()?.code()?.into_owned()));
        match code.as_deref() {
            Some(SERIALIZATION_FAILURE) => Ok(Landing::Refused),
            Some(LOCK_NOT_AVAILABLE) => {
                let terminate = sqlx::query(include_str!("sql/lock_holder_terminate_if_stalled.sql")).bind(tenant);
                self.fetch(terminate).await?.map_err(failure).map(|_| Landing::Refused)
            }
            _ => Ok(match result.map_err(failure)?.first().ok_or_else(unavailable)?.try_get(0).map_err(failure)? {
                0 => Landing::Refused,
                1 => Landing::Alone,
                2 => Landing::AfterOthers,
                _ => Landing::InNewEpoch,
            }),
        }
    }
}

fn take_row(loaded: &mut Loaded, row: &sqlx::postgres::PgRow) -> sqlx::Result<()> {
    let integer = |column| row.try_get_unchecked::<Option<i64>, usize>(column).map(Option::unwrap_or_default);
    let (part, number, version, amount) = (row.try_get_unchecked::<i32, _>(0)?, integer(1)?, integer(3)?, integer(4)?);
    let Ok(part) = usize::try_from(part) else {
        (loaded.now, loaded.stamp) = (Time::micros(number), Stamp { version, epoch: amount });
        return Ok(());
    };
    let size = row.try_get_unchecked::<i32, _>(5)?.unsigned_abs() as usize;
    let found = Found { version, amount, size, value: row.try_get_unchecked(6)? };
    if let Some(met) = part.checked_sub(1).and_then(|scan| loaded.scans.get_mut(scan)) {
        met.push((Time::micros(number), row.try_get_unchecked(2)?, found));
    } else if let Some(place) = usize::try_from(number - 1).ok().and_then(|index| loaded.rows.get_mut(index)) {
        *place = Some(found);
    }
    Ok(())
}
