//! The one path of every command: wait in the tenant's lane, then load, decide and commit with whatever else waited.

mod batch;
mod job;
mod lane;
mod metrics;
mod pace;
mod sweeper;
mod waiting;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use batch::Batch;
use job::Job;
use lane::Lane;
pub use metrics::Metrics;
use pace::{MOST_JOBS, Pace};
use tokio::sync::{Notify, Semaphore};
pub use waiting::Ticket;
use waiting::{Load, Waiting};

use crate::{
    audit::fresh::Fresh,
    model::{Error, Result},
    pb::ErrorReason,
    rules::{
        Keys,
        state::{Known, Library, Tx, Wants},
    },
    store::Store,
};

const BATCH_BYTES: usize = 8 << 20;
/// How many tenants that may not exist can use the database at once.
const NEWCOMERS: usize = 2;
/// What is remembered of all the tenants that are idle.
const RESTING_BYTES: usize = 64 << 20;

pub struct Engine {
    pub store: Store,
    pub keys: Keys,
    pub library: Library,
    pub metrics: Metrics,
    pub fresh: Arc<Fresh>,
    lanes: Mutex<Lanes>,
    newcomers: Semaphore,
}

#[derive(Default)]
struct Lanes {
    /// A tenant has an entry here for as long as a [`Lane`] is working for it.
    open: HashMap<String, Open>,
    load: Load,
    resting: HashMap<String, Known>,
    resting_bytes: usize,
}

#[derive(Default)]
struct Open {
    waiting: Waiting,
    pace: Pace,
    /// Wakes the lane when enough are waiting for an overlapping batch.
    filled: Arc<Notify>,
}

impl Open {
    fn is_filled(&self) -> bool {
        self.waiting.jobs >= self.pace.enough()
    }
}

fn overloaded() -> Error {
    Error::new(ErrorReason::Overloaded, "too many requests are waiting")
}

impl Engine {
    pub fn new(store: Store, keys: Keys) -> Arc<Self> {
        let (library, metrics, fresh, lanes) = Default::default();
        Arc::new(Self { store, keys, library, metrics, fresh, lanes, newcomers: Semaphore::new(NEWCOMERS) })
    }

    fn lanes(&self) -> MutexGuard<'_, Lanes> {
        self.lanes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Puts `command` in the tenant's lane at once. The future gives its result when its batch has committed.
    ///
    /// If the future is dropped, the command is done wholly or not at all.
    pub fn submit<T: Send + 'static, F: Fn(&mut Tx) -> Result<T> + Send + 'static>(
        self: &Arc<Self>,
        tenant: &str,
        wants: Wants,
        ticket: Ticket,
        command: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let (job, reply) = job::new(wants, command);
        let admitted = self.enqueue(tenant, ticket, job);
        async move {
            if !admitted {
                return Err(overloaded());
            }
            reply.await.unwrap_or_else(|_| Err(Error::new(ErrorReason::Unavailable, "the gate is shutting down")))
        }
    }

    /// Fails if a command with this ticket would be shed now.
    pub fn require_room(&self, tenant: &str, ticket: Ticket) -> Result<()> {
        let Lanes { open, load, .. } = &*self.lanes();
        load.admits(ticket, open.get(tenant).map(|lane| &lane.waiting), open.len()).then_some(()).ok_or_else(overloaded)
    }

    fn enqueue(self: &Arc<Self>, tenant: &str, ticket: Ticket, job: Box<dyn Job>) -> bool {
        let Lanes { open, load, resting, resting_bytes } = &mut *self.lanes();
        let lanes = open.len();
        let lane = open.get_mut(tenant);
        if !load.admits(ticket, lane.as_ref().map(|lane| &lane.waiting), lanes) {
            return false;
        }
        let lane = match lane {
            Some(lane) => lane,
            None => {
                let (lane, known) =
                    (open.entry(tenant.to_owned()).or_default(), resting.remove(tenant).unwrap_or_default());
                *resting_bytes -= known.bytes();
                tokio::spawn(Lane::new(Arc::clone(self), tenant, known, Arc::clone(&lane.filled)).run());
                lane
            }
        };
        lane.waiting.push(ticket, job, load);
        if lane.waiting.jobs == lane.pace.enough() {
            lane.filled.notify_one();
        }
        true
    }

    fn is_filled(&self, tenant: &str) -> bool {
        self.lanes().open.get(tenant).is_some_and(Open::is_filled)
    }

    /// `unanswered` is how many of the tenant's commands are in batches.
    fn note_pace(&self, tenant: &str, unanswered: usize, commits_are_slow: bool) {
        if let Some(lane) = self.lanes().open.get_mut(tenant) {
            lane.pace.note(lane.waiting.jobs + unanswered, commits_are_slow);
        }
    }

    /// Whatever is waiting, within the bounds of a batch, which are lower if the next `overlaps` it.
    ///
    /// Those whose callers have given up are dropped.
    fn next_batch(&self, tenant: &str, overlaps: bool) -> Option<Batch> {
        let Lanes { open, load, .. } = &mut *self.lanes();
        let Open { waiting, pace, .. } = open.get_mut(tenant)?;
        let most = if overlaps { pace.share(waiting.jobs) } else { MOST_JOBS };
        let (mut jobs, mut bytes) = (Vec::with_capacity(waiting.jobs.min(most)), 0);
        while jobs.len() < most && bytes < BATCH_BYTES {
            let Some((ticket, job)) = waiting.pop(load) else { break };
            if job.is_awaited() {
                bytes += ticket.bytes;
                jobs.push(job);
            }
        }
        (!jobs.is_empty()).then(|| Batch::new(jobs))
    }

    /// Closes the tenant's lane and keeps what it knew, unless a command has come in the meantime.
    fn close(&self, tenant: &str, known: &mut Known) -> bool {
        let mut lanes = self.lanes();
        if lanes.open.get(tenant).is_some_and(|lane| lane.waiting.jobs > 0) {
            return false;
        }
        lanes.open.remove(tenant);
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
