//! One batch: loading and deciding it, and what becomes of it when it can't commit.

use std::time::Duration;

use super::{Engine, job::Job};
use crate::{
    model::{Error, Result},
    pb::ErrorReason,
    rules::state::{Snapshot, Tx, Wants, keys},
    store::Session,
    tasks::go_to_the_back,
};

/// How often a batch is decided again before it is halved, and a lone command before it fails.
const BATCH_TRIES: u32 = 6;
const LONE_TRIES: u32 = 30;
/// Connections can die while they are idle, and the first failure discards them all.
const RECONNECTIONS: u32 = 2;
/// The large values that a batch of several commands may hold at once.
const LOADED_BYTES: usize = 16 << 20;
/// Each load fetches all that the commands missed, so this is far more than the deepest chain of rows needs.
const LOADS: u32 = 100;
/// Deciding this many takes far longer than waking another thread.
const MANY_JOBS: usize = 8;

pub(super) struct Batch {
    jobs: Vec<Box<dyn Job>>,
    tries: u32,
    reconnections: u32,
}

/// Why a batch did not commit.
pub(super) enum Setback {
    /// It was decided on a commit that didn't land as expected.
    Overtaken,
    /// A guard failed: something that it read has changed.
    Stale,
    /// A load failed, so nothing was committed.
    Disconnected(Error),
    Failed(Error),
}

impl Batch {
    pub fn new(jobs: Vec<Box<dyn Job>>) -> Self {
        Self { jobs, tries: 0, reconnections: 0 }
    }

    /// Gates that have collided twice step out of time with each other.
    pub async fn back_off(&mut self) {
        if self.tries > 1 {
            tokio::time::sleep(Duration::from_micros(rand::random_range(0..1000 << self.tries.min(6)))).await;
        }
    }

    /// Loads and decides until every command has a result, and gives the session on which to commit.
    pub async fn decide(&mut self, engine: &Engine, tenant: &str, snapshot: &mut Snapshot) -> Result<Session, Setback> {
        let mut wants = Wants::default();
        wants.row(keys::tenant());
        for job in &self.jobs {
            wants.keys.extend_from_slice(&job.wants().keys);
            job.wants().scans.iter().for_each(|scan| wants.scan(scan.clone()));
        }
        snapshot.begin(rand::random(), &mut wants);
        wants.keys.sort_unstable();
        wants.keys.dedup();

        // Anybody can make up tenants, and each would otherwise get a turn at the connections.
        let _newcomer = if snapshot.known.has_tenant() { None } else { engine.newcomers.acquire().await.ok() };
        let mut session = engine.store.session().await.map_err(Setback::Failed)?;
        let (several, mut held) = (self.jobs.len() > 1, 0);
        let mut undecided: Vec<_> = self.jobs.iter_mut().collect();
        for _ in 0..LOADS {
            let loaded = session.load(tenant, &wants).await.map_err(|error| match error.reason {
                ErrorReason::Unavailable => Setback::Disconnected(error),
                _ => Setback::Failed(error),
            })?;
            if !snapshot.absorb(wants, loaded) {
                return Err(Setback::Overtaken);
            }
            // The thread that heard the load's answer was the one listening to the sockets, and is about to be busy.
            if undecided.len() >= MANY_JOBS {
                go_to_the_back().await;
            }
            undecided.retain_mut(|job| !job.decide(Tx::new(tenant, &engine.keys, &engine.library, snapshot)));
            if undecided.is_empty() {
                return Ok(session);
            }
            let (missing, bytes) = snapshot.missing();
            (wants, held) = (missing, held + bytes);
            if several && held > LOADED_BYTES {
                break;
            }
        }
        Err(Setback::Failed(Error::internal("the request needed too many loads")))
    }

    pub fn size(&self) -> usize {
        self.jobs.len()
    }

    pub fn reply(self, result: &Result<()>) {
        self.jobs.into_iter().for_each(|job| job.reply(result.clone()));
    }

    /// Puts the batch on `backlog` to be tried again, or fails it. One that keeps failing is halved first, so that one
    /// bad command fails alone.
    pub fn recover(mut self, setback: Setback, backlog: &mut Vec<Self>, engine: &Engine) {
        if matches!(setback, Setback::Overtaken | Setback::Stale) {
            engine.metrics.conflicts.inc();
        }
        let several = self.jobs.len() > 1;
        let error = match setback {
            Setback::Overtaken => return backlog.push(self),
            Setback::Stale if self.tries + 1 < if several { BATCH_TRIES } else { LONE_TRIES } => {
                return backlog.push(Self { tries: self.tries + 1, ..self });
            }
            Setback::Disconnected(_) if self.reconnections < RECONNECTIONS => {
                return backlog.push(Self { reconnections: self.reconnections + 1, ..self });
            }
            Setback::Stale => Error::new(ErrorReason::Contended, "other writers kept changing what the request read"),
            Setback::Disconnected(error) | Setback::Failed(error) => error,
        };
        if several && error.reason != ErrorReason::Unavailable {
            let second = self.jobs.split_off(self.jobs.len() / 2);
            backlog.extend([Self::new(second), Self::new(self.jobs)]);
        } else {
            self.reply(&Err(error));
        }
    }
}
