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
    rules::state::{Changes, Found, LARGE_BYTES, Loaded, Place, RowWrite, Wants, queues},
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
    let query = query
        .bind(column(rows, |row| row.key.as_str()))
        .bind(column(rows, |row| row.value.as_slice()))
        .bind(column(rows, |row| row.refs.as_deref()));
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

        let mut loaded =
            Loaded { scans: vec![Vec::new(); scans.len()], rows: Vec::with_capacity(rows.len()), ..Loaded::default() };
        rows.iter().try_for_each(|row| take_row(&mut loaded, row)).map_err(failure)?;
        loaded.scans.iter_mut().for_each(|met| met.sort_unstable());
        Ok(loaded)
    }

    pub(super) async fn commit(&mut self, tenant: &str, changes: &Changes) -> Result<bool> {
        let counters = &changes.counters;
        let query = sqlx::query(include_str!("sql/batch_commit.sql"))
            .bind(tenant)
            .bind(changes.loaded_at)
            .bind(rand::random::<i64>())
            .bind(changes.deadline.map(Time::as_micros))
            .bind(column(&changes.versions, |(key, _)| key.as_str()))
            .bind(column(&changes.versions, |(_, version)| *version))
            .bind(column(counters, |counter| counter.key.as_str()))
            .bind(column(counters, |counter| counter.low))
            .bind(column(counters, |counter| counter.high))
            .bind(column(counters, |counter| counter.delta));
        let query = bind_places(query, counters, |counter| counter.place.as_ref());
        let query = bind_rows(bind_rows(query, &changes.inserts), &changes.updates);
        let result = self.fetch(query.bind(&changes.deletes).bind(&changes.entries)).await?;

        let code = result.as_ref().err().and_then(|error| Some(error.as_database_error()?.code()?.into_owned()));
        match code.as_deref() {
            Some(SERIALIZATION_FAILURE) => Ok(false),
            Some(LOCK_NOT_AVAILABLE) => {
                let terminate = sqlx::query(include_str!("sql/lock_holder_terminate_if_stalled.sql")).bind(tenant);
                self.fetch(terminate).await?.map_err(failure).map(|_| false)
            }
            _ => result.map_err(failure)?.first().ok_or_else(unavailable)?.try_get(0).map_err(failure),
        }
    }
}

fn take_row(loaded: &mut Loaded, row: &sqlx::postgres::PgRow) -> sqlx::Result<()> {
    let (part, key): (i32, String) = (row.try_get_unchecked(0)?, row.try_get_unchecked(1)?);
    let version: Option<i64> = row.try_get_unchecked(2)?;
    let amount = row.try_get_unchecked::<Option<i64>, _>(3)?.unwrap_or(0);
    match usize::try_from(part) {
        Err(_) => (loaded.version, loaded.now) = (version, Time::micros(amount)),
        Ok(0) => {
            let size = row.try_get_unchecked::<Option<i32>, _>(4)?.unwrap_or(0).unsigned_abs() as usize;
            let value = row.try_get_unchecked(5)?;
            loaded.rows.push((key, version.map(|version| Found { version, amount, size, value })));
        }
        Ok(scan) => {
            loaded.scans.get_mut(scan - 1).into_iter().for_each(|met| met.push((Time::micros(amount), key.clone())))
        }
    }
    Ok(())
}
