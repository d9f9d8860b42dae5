//! One batch: load, decide, commit, and what to do when that fails.

use std::time::Duration;

use super::{Engine, job::Job};
use crate::{
    model::{Error, Result},
    pb::ErrorReason,
    rules::state::{Snapshot, Tx, Wants, keys},
    store::Session,
};

/// How often a batch is decided again before it is halved, and a lone command before it fails.
const BATCH_TRIES: u32 = 6;
const LONE_TRIES: u32 = 30;
/// Enough to use up a whole pool of dead connections.
const RECONNECTIONS: u32 = 10;
/// The large values that a batch of several commands may hold at once.
const LOADED_BYTES: usize = 16 << 20;
/// Each load fetches all that the last pass missed, so this is far more than the deepest chain of rows needs.
const LOADS: u32 = 100;

type Jobs = Vec<Box<dyn Job>>;

enum Attempt {
    Committed,
    /// A guard failed: something that the batch read has changed.
    Stale,
    TooLarge,
    /// A load failed, so nothing was committed. The connection may be one that died while it was idle.
    Disconnected(Error),
}

/// Replies to every job. A batch that keeps failing is halved, so that one bad command fails alone.
pub(super) async fn run(engine: &Engine, tenant: &str, jobs: Jobs) {
    let mut parts = vec![jobs];
    while let Some(mut jobs) = parts.pop() {
        match commit(engine, tenant, &mut jobs).await {
            Err(error) if jobs.len() > 1 && error.reason != ErrorReason::Unavailable => {
                let second = jobs.split_off(jobs.len() / 2);
                parts.extend([second, jobs]);
            }
            result => jobs.into_iter().for_each(|job| job.reply(result.clone())),
        }
    }
}

async fn commit(engine: &Engine, tenant: &str, jobs: &mut Jobs) -> Result<()> {
    let mut session = engine.store.session().await?;
    let (mut tried, mut reconnections) = (0, 0..RECONNECTIONS);
    while tried < if jobs.len() > 1 { BATCH_TRIES } else { LONE_TRIES } {
        // Replicas that collide twice step out of time with each other.
        if tried > 1 {
            tokio::time::sleep(Duration::from_micros(rand::random_range(0..1000 << tried.min(6)))).await;
        }
        match attempt(engine, &mut session, tenant, jobs).await? {
            Attempt::Committed => return Ok(()),
            Attempt::Stale => tried += 1,
            Attempt::TooLarge => break,
            Attempt::Disconnected(error) => {
                reconnections.next().ok_or(error)?;
                drop(session);
                session = engine.store.session().await?;
            }
        }
    }
    Err(Error::new(ErrorReason::Contended, "other writers kept changing what the request read"))
}

async fn attempt(engine: &Engine, session: &mut Session<'_>, tenant: &str, jobs: &mut Jobs) -> Result<Attempt> {
    let mut wants = Wants::default();
    wants.row(keys::tenant());
    for job in jobs.iter() {
        wants.keys.extend_from_slice(&job.wants().keys);
        job.wants().scans.iter().for_each(|scan| wants.scan(scan.clone()));
    }
    wants.keys.sort_unstable();
    wants.keys.dedup();

    let (mut snapshot, mut held) = (Snapshot::new(rand::random()), 0);
    for _ in 0..LOADS {
        let loaded = match session.load(tenant, &wants).await {
            Err(error) if error.reason == ErrorReason::Unavailable => return Ok(Attempt::Disconnected(error)),
            loaded => loaded?,
        };
        snapshot.absorb(wants, loaded);
        for job in jobs.iter_mut() {
            job.decide(Tx::new(tenant, &engine.keys, &engine.library, &mut snapshot));
        }
        let Some((missing, bytes)) = snapshot.missing() else {
            let Some(changes) = snapshot.into_changes() else { return Ok(Attempt::Committed) };
            return Ok(if session.commit(tenant, changes).await? { Attempt::Committed } else { Attempt::Stale });
        };
        (wants, held) = (missing, held + bytes);
        if held > LOADED_BYTES && jobs.len() > 1 {
            return Ok(Attempt::TooLarge);
        }
    }
    Err(Error::internal("the request needed too many loads"))
}
