//! Where state is kept: Postgres, or its twin in memory. A store loads and commits, and knows no rule.

pub mod audit;
mod memory;
mod pool;
mod postgres;
pub mod server;
mod warnings;

use std::sync::Arc;

pub use memory::{Memory, World};
pub use postgres::Postgres;

use crate::{
    model::Result,
    rules::state::{Changes, Committed, Loaded, Wants},
};

#[derive(Clone)]
pub enum Store {
    Postgres(Postgres),
    Memory(Arc<Memory>),
}

/// One batch's use of a store.
pub enum Session {
    Postgres(pool::Session),
    Memory(Arc<Memory>),
}

impl Store {
    /// Connects to Postgres and brings its schema up to date.
    pub async fn connect(url: &str) -> Result<Self> {
        Postgres::connect(url).await.map(Self::Postgres)
    }

    pub async fn session(&self) -> Result<Session> {
        match self {
            Self::Postgres(postgres) => postgres.session().await.map(Session::Postgres),
            Self::Memory(memory) => Ok(Session::Memory(Arc::clone(memory))),
        }
    }

    /// The tenant and name of each queue whose first row is due.
    pub async fn due_queues(&self) -> Result<Vec<(String, String)>> {
        match self {
            Self::Postgres(postgres) => postgres.due_queues().await,
            Self::Memory(memory) => Ok(memory.due_queues()),
        }
    }
}

impl Session {
    pub async fn load(&mut self, tenant: &str, wants: &Wants) -> Result<Loaded> {
        match self {
            Self::Postgres(session) => session.load(tenant, wants).await,
            Self::Memory(memory) => Ok(memory.load(tenant, wants)),
        }
    }

    /// `None` if a guard failed, and nothing was written. After an `Unavailable` error the outcome is unknown.
    pub async fn commit(&mut self, tenant: &str, changes: &Changes) -> Result<Option<Committed>> {
        match self {
            Self::Postgres(session) => session.commit(tenant, changes).await,
            Self::Memory(memory) => Ok(memory.commit(tenant, changes)),
        }
    }
}
