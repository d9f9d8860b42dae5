//! The connections that batches use.
//!
//! The driver's pool pings after each use and hands its connections out in rotation. A busy lane does better with no
//! extra round trip, and with the one or two backends whose caches it has just warmed.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sqlx::{
    ConnectOptions, PgConnection,
    postgres::{PgArguments, PgConnectOptions, PgRow},
    query::Query,
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::postgres::{failure, unavailable};
use crate::model::Result;

const CONNECTIONS: usize = 8;
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// After this long without an answer, the server is given up for lost.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) type Statement<'q> = Query<'q, sqlx::Postgres, PgArguments>;

pub(super) struct Pool {
    options: PgConnectOptions,
    /// First come, first served, which is what shares the database fairly between tenants.
    turns: Arc<Semaphore>,
    idle: Mutex<Vec<PgConnection>>,
}

pub struct Session {
    pool: Arc<Pool>,
    /// `None` during a statement, so that a connection in an unknown state is never used again.
    connection: Option<PgConnection>,
    _turn: OwnedSemaphorePermit,
}

impl Pool {
    pub fn new(options: PgConnectOptions) -> Arc<Self> {
        Arc::new(Self { options, turns: Arc::new(Semaphore::new(CONNECTIONS)), idle: Mutex::default() })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<PgConnection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn session(self: &Arc<Self>) -> Result<Session> {
        let turn = Arc::clone(&self.turns).acquire_owned().await.map_err(|_| unavailable())?;
        let idle = self.idle().pop();
        let connection = match idle {
            Some(connection) => connection,
            None => timeout(CONNECT_PATIENCE, Box::pin(self.connect())).await.map_err(|_| unavailable())??,
        };
        Ok(Session { pool: Arc::clone(self), connection: Some(connection), _turn: turn })
    }

    async fn connect(&self) -> Result<PgConnection> {
        let mut connection = self.options.connect().await.map_err(failure)?;
        sqlx::query(include_str!("sql/session_configure.sql")).execute(&mut connection).await.map_err(failure)?;
        Ok(connection)
    }
}

impl Session {
    /// A statement is never cancelled. If it doesn't return, its connection is closed and its outcome unknown.
    pub(super) async fn fetch(&mut self, statement: Statement<'_>) -> sqlx::Result<Vec<PgRow>> {
        let mut connection = self.connection.take().ok_or(sqlx::Error::PoolClosed)?;
        let result = timeout(PATIENCE, statement.fetch_all(&mut connection)).await;
        let result = result.unwrap_or_else(|late| Err(sqlx::Error::Io(late.into())));
        // These classes are the statement's own fault, or a lock's. Any other may mean that the server has changed.
        let harmless = |code: &str| ["22", "23", "40", "54", "55"].iter().any(|class| code.starts_with(class));
        match &result {
            Err(error) if !error.as_database_error().and_then(|it| it.code()).is_some_and(|code| harmless(&code)) => {
                self.start_afresh();
            }
            _ => self.connection = Some(connection),
        }
        result
    }

    /// Closes this connection and the idle ones. After a failover, they would all lead to the wrong server.
    pub(super) fn start_afresh(&mut self) {
        self.connection = None;
        self.pool.idle().clear();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.pool.idle().extend(self.connection.take());
    }
}
