//! The task that works through one tenant's commands.
//!
//! One batch commits at a time. A gate that is alone doesn't wait for that: it decides the next batch on the state that
//! the commit will leave, and sends it to queue at the tenant's lock. The store refuses it unless it finds that state.

use std::{sync::Arc, time::Instant};

use tokio::{
    sync::{Notify, oneshot},
    task::JoinHandle,
};

use super::{
    Engine,
    batch::{Batch, Setback},
};
use crate::{
    rules::state::{Changes, Known, Landing, Snapshot},
    store::Session,
};

/// A commit under way.
struct Flight {
    task: JoinHandle<Result<Landing, (Batch, Setback)>>,
    /// Ends with the commit, and says whether it succeeded.
    landed: oneshot::Receiver<()>,
    jobs: usize,
}

pub(super) struct Lane {
    engine: Arc<Engine>,
    tenant: Arc<str>,
    snapshot: Snapshot,
    filled: Arc<Notify>,
    flight: Option<Flight>,
    /// Batches to try again before any new one, the next at the end.
    backlog: Vec<Batch>,
}

impl Lane {
    pub fn new(engine: Arc<Engine>, tenant: &str, known: Known, filled: Arc<Notify>) -> Self {
        Self {
            engine,
            tenant: tenant.into(),
            snapshot: Snapshot::new(known),
            filled,
            flight: None,
            backlog: Vec::new(),
        }
    }

    /// Runs until nothing is waiting.
    pub async fn run(mut self) {
        loop {
            if !self.snapshot.known.is_alone() || !self.backlog.is_empty() {
                self.land().await;
            }
            while let Some(flight) = self.flight.as_mut().filter(|_| !self.engine.is_filled(&self.tenant)) {
                tokio::select! {
                    () = self.filled.notified() => {}
                    _ = &mut flight.landed => {
                        self.land().await;
                    }
                }
            }
            match self.backlog.pop().or_else(|| self.engine.next_batch(&self.tenant, self.snapshot.known.is_alone())) {
                Some(batch) => self.work(batch).await,
                None if self.flight.is_some() => _ = self.land().await,
                None if self.engine.close(&self.tenant, &mut self.snapshot.known) => return,
                None => {}
            }
        }
    }

    async fn work(&mut self, mut batch: Batch) {
        batch.back_off().await;
        let started = Instant::now();
        let decided = batch.decide(&self.engine, &self.tenant, &mut self.snapshot).await;
        let session = match decided {
            Ok(session) => session,
            Err(setback) => {
                self.land().await;
                return batch.recover(setback, &mut self.backlog, &self.engine);
            }
        };
        let Some(changes) = self.snapshot.finish() else {
            // What it read is so only if the commit under way lands.
            return if self.land().await { batch.reply(&Ok(())) } else { self.backlog.push(batch) };
        };
        let (jobs, deciding) = (batch.size(), started.elapsed());
        let flying = self.flight.as_ref().filter(|flight| !flight.task.is_finished());
        let unanswered = jobs + flying.map_or(0, |flight| flight.jobs);
        let (done, landed) = oneshot::channel();
        let (earlier, follows) = self.flight.take().map(|flight| (flight.task, flight.landed)).unzip();
        let (engine, tenant) = (Arc::clone(&self.engine), Arc::clone(&self.tenant));
        let task = tokio::spawn(Commit { engine, session, tenant, changes, follows, done }.run(batch));
        self.flight = Some(Flight { task, landed, jobs });
        if let Some(earlier) = earlier
            && self.await_flight(earlier).await.is_none()
        {
            self.land().await;
        }
        let waited = started.elapsed() - deciding;
        self.engine.note_pace(&self.tenant, unanswered, waited > deciding);
    }

    /// Waits for the commit under way. False if the tenant is not as that commit was expected to leave it.
    async fn land(&mut self) -> bool {
        let Some(flight) = self.flight.take() else { return true };
        let landing = self.await_flight(flight.task).await;
        self.snapshot.known.land(landing);
        landing == Some(Landing::Alone)
    }

    /// `None` if it did not commit, or may not have.
    async fn await_flight(&mut self, task: JoinHandle<Result<Landing, (Batch, Setback)>>) -> Option<Landing> {
        task.await.ok()?.map_err(|(batch, setback)| batch.recover(setback, &mut self.backlog, &self.engine)).ok()
    }
}

/// A task of its own, so that the replies don't wait for the next batch to be decided.
struct Commit {
    engine: Arc<Engine>,
    session: Session,
    tenant: Arc<str>,
    changes: Changes,
    /// The commit that it was decided on, if that was still under way.
    follows: Option<oneshot::Receiver<()>>,
    done: oneshot::Sender<()>,
}

impl Commit {
    async fn run(mut self, batch: Batch) -> Result<Landing, (Batch, Setback)> {
        let started = Instant::now();
        let mut result = self.session.commit(&self.tenant, &self.changes).await;
        // A small commit can reach the lock before the large one that it follows.
        if result == Ok(None)
            && let Some(earlier) = self.follows
            && earlier.await.is_ok()
        {
            result = self.session.commit(&self.tenant, &self.changes).await;
        }
        match result {
            Ok(None) => Err((batch, Setback::Stale)),
            Ok(Some(committed)) => {
                let _ = self.done.send(());
                self.engine.metrics.committed(batch.size(), &self.changes, started.elapsed());
                batch.reply(&Ok(()));
                self.engine.fresh.note(&self.tenant, self.changes, committed);
                Ok(committed.landing)
            }
            Err(error) => Err((batch, Setback::Failed(error))),
        }
    }
}
