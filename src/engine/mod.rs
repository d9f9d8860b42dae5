//! The one path of every command: wait in the tenant's lane, then load, decide and commit with whatever else waited.

mod batch;
mod job;
mod lane;
mod sweeper;

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use batch::Batch;
use job::Job;
use lane::Lane;
use tokio::sync::Notify;

use crate::{
    model::{Error, Result},
    pb::ErrorReason,
    rules::{
        Keys,
        state::{Known, Library, Tx, Wants},
    },
    store::Store,
};

const BATCH_JOBS: usize = 128;
/// Each batch has a fixed cost, so one starts before the last has landed only if this many commands are waiting.
const OVERLAP_JOBS: usize = 96;
const BATCH_BYTES: usize = 8 << 20;
const LANE_JOBS: usize = 16_384;
const LANE_BYTES: usize = 256 << 20;
/// What is remembered of all the tenants that are idle.
const RESTING_BYTES: usize = 64 << 20;

pub struct Engine {
    pub store: Store,
    pub keys: Keys,
    pub library: Library,
    lanes: Mutex<Lanes>,
}

#[derive(Default)]
struct Lanes {
    /// A tenant has an entry here for as long as a [`Lane`] is working for it.
    waiting: HashMap<String, Waiting>,
    resting: HashMap<String, Known>,
    resting_bytes: usize,
}

struct Waiting {
    jobs: VecDeque<Box<dyn Job>>,
    bytes: usize,
    /// Wakes the lane when enough are waiting for an overlapping batch.
    filled: Arc<Notify>,
}

impl Engine {
    pub fn new(store: Store, keys: Keys) -> Arc<Self> {
        Arc::new(Self { store, keys, library: Library::default(), lanes: Mutex::default() })
    }

    fn lanes(&self) -> MutexGuard<'_, Lanes> {
        self.lanes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `command` in one of the tenant's batches, and gives its result once that has committed.
    ///
    /// `bytes` is the size of its request. If this future is dropped, the command is done wholly or not at all.
    pub async fn submit<T: Send + 'static>(
        self: &Arc<Self>,
        tenant: &str,
        wants: Wants,
        bytes: usize,
        command: impl Fn(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (job, reply) = job::new(wants, bytes, command);
        self.enqueue(tenant, job)?;
        reply.await.unwrap_or_else(|_| Err(Error::new(ErrorReason::Unavailable, "the gate is shutting down")))
    }

    fn enqueue(self: &Arc<Self>, tenant: &str, job: Box<dyn Job>) -> Result<()> {
        let mut lanes = self.lanes();
        let Some(lane) = lanes.waiting.get_mut(tenant) else {
            let filled = Arc::new(Notify::new());
            let waiting = Waiting { bytes: job.bytes(), jobs: [job].into(), filled: Arc::clone(&filled) };
            lanes.waiting.insert(tenant.to_owned(), waiting);
            let known = lanes.resting.remove(tenant).unwrap_or_default();
            lanes.resting_bytes -= known.bytes();
            tokio::spawn(Lane::new(Arc::clone(self), tenant, known, filled).run());
            return Ok(());
        };
        if lane.jobs.len() >= LANE_JOBS || lane.bytes >= LANE_BYTES {
            return Err(Error::new(ErrorReason::Overloaded, "too many of the tenant's requests are waiting"));
        }
        lane.bytes += job.bytes();
        lane.jobs.push_back(job);
        if lane.jobs.len() == OVERLAP_JOBS {
            lane.filled.notify_one();
        }
        Ok(())
    }

    fn is_filled(&self, tenant: &str) -> bool {
        self.lanes().waiting.get(tenant).is_some_and(|lane| lane.jobs.len() >= OVERLAP_JOBS)
    }

    /// Whatever is waiting, within the bounds of a batch.
    fn next_batch(&self, tenant: &str) -> Option<Batch> {
        let mut lanes = self.lanes();
        let lane = lanes.waiting.get_mut(tenant)?;
        let (mut jobs, mut bytes) = (Vec::with_capacity(lane.jobs.len().min(BATCH_JOBS)), 0);
        while jobs.len() < BATCH_JOBS && bytes < BATCH_BYTES {
            let Some(job) = lane.jobs.pop_front() else { break };
            lane.bytes -= job.bytes();
            if job.is_awaited() {
                bytes += job.bytes();
                jobs.push(job);
            }
        }
        (!jobs.is_empty()).then(|| Batch::new(jobs))
    }

    /// Closes the tenant's lane and keeps what it knew, unless a command has come in the meantime.
    fn close(&self, tenant: &str, known: &mut Known) -> bool {
        let mut lanes = self.lanes();
        if lanes.waiting.get(tenant).is_some_and(|lane| !lane.jobs.is_empty()) {
            return false;
        }
        lanes.waiting.remove(tenant);
        if lanes.resting_bytes > RESTING_BYTES {
            (lanes.resting, lanes.resting_bytes) = Default::default();
        }
        if known.bytes() > 0 {
            lanes.resting_bytes += known.bytes();
            lanes.resting.insert(tenant.to_owned(), std::mem::take(known));
        }
        true
    }
}
