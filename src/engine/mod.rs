//! The one path of every command: wait in the tenant's lane, then load, decide and commit with whatever else waited.

mod batch;
mod job;
mod sweeper;

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use job::Job;

use crate::{
    model::{Error, Result},
    pb::ErrorReason,
    rules::{
        Keys,
        state::{Library, Tx, Wants},
    },
    store::Store,
};

const BATCH_JOBS: usize = 256;
const BATCH_BYTES: usize = 8 << 20;
const LANE_JOBS: usize = 16_384;
const LANE_BYTES: usize = 256 << 20;

pub struct Engine {
    pub store: Store,
    pub keys: Keys,
    pub library: Library,
    /// A tenant has an entry here for as long as a task is draining it.
    lanes: Mutex<HashMap<String, Lane>>,
}

#[derive(Default)]
struct Lane {
    jobs: VecDeque<Box<dyn Job>>,
    bytes: usize,
}

impl Engine {
    pub fn new(store: Store, keys: Keys) -> Arc<Self> {
        Arc::new(Self { store, keys, library: Library::default(), lanes: Mutex::default() })
    }

    fn lanes(&self) -> MutexGuard<'_, HashMap<String, Lane>> {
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
        let Some(lane) = lanes.get_mut(tenant) else {
            lanes.insert(tenant.to_owned(), Lane { bytes: job.bytes(), jobs: [job].into() });
            tokio::spawn(Arc::clone(self).drain(tenant.to_owned()));
            return Ok(());
        };
        if lane.jobs.len() >= LANE_JOBS || lane.bytes >= LANE_BYTES {
            return Err(Error::new(ErrorReason::Overloaded, "too many of the tenant's requests are waiting"));
        }
        lane.bytes += job.bytes();
        lane.jobs.push_back(job);
        Ok(())
    }

    async fn drain(self: Arc<Self>, tenant: String) {
        while let Some(jobs) = self.next_batch(&tenant) {
            batch::run(&self, &tenant, jobs).await;
        }
    }

    /// Whatever is waiting, within the bounds of a batch. `None` closes the lane.
    fn next_batch(&self, tenant: &str) -> Option<Vec<Box<dyn Job>>> {
        let mut lanes = self.lanes();
        let lane = lanes.get_mut(tenant)?;
        let (mut jobs, mut bytes) = (Vec::with_capacity(lane.jobs.len().min(BATCH_JOBS)), 0);
        while jobs.len() < BATCH_JOBS && bytes < BATCH_BYTES {
            let Some(job) = lane.jobs.pop_front() else { break };
            lane.bytes -= job.bytes();
            if job.is_awaited() {
                bytes += job.bytes();
                jobs.push(job);
            }
        }
        if jobs.is_empty() {
            lanes.remove(tenant);
            return None;
        }
        Some(jobs)
    }
}
