//! Following logs. One task reads each new entry once for all the watchers in the process, so a watcher costs the
//! database nothing until an entry concerns it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::broadcast::{self, error::RecvError},
    time::{Instant, timeout_at},
};

use super::{
    filter::Selection,
    index::{self, News, Postings},
    scan::{BATCH, Scan},
    sealer::off_runtime,
};
use crate::{
    model::{Error, Result},
    pb::Entry,
    store::audit::Log,
};

/// A commit can't notify: that would take a lock across all tenants.
const POLL: Duration = Duration::from_millis(25);

#[derive(Clone)]
pub struct Tails {
    log: Log,
    watched: Arc<Mutex<HashMap<String, broadcast::Sender<Arc<News>>>>>,
}

/// One watcher's place in a log. One that falls behind reads from the database, so nothing is queued for it.
pub struct Follower {
    scan: Scan,
    news: broadcast::Receiver<Arc<News>>,
}

impl Tails {
    pub fn new(log: Log) -> Self {
        Self { log, watched: Arc::default() }
    }

    /// Starts at `from`, or else at the log's present end.
    pub async fn follow(&self, tenant: &str, selection: Selection, from: Option<u64>) -> Result<Follower> {
        // Subscribing comes first, so that whatever the bounds leave out is announced.
        let news = self.subscribe(tenant);
        let bounds = self.log.bounds(tenant, None, None).await?;
        let from = from.unwrap_or(bounds.size);
        if from > bounds.size {
            return Err(Error::invalid("from", "is past the end of the log"));
        }
        Ok(Follower { scan: Scan::new(&self.log, tenant, selection, from..bounds.size, bounds.sealed, false), news })
    }

    fn watched(&self) -> MutexGuard<'_, HashMap<String, broadcast::Sender<Arc<News>>>> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn subscribe(&self, tenant: &str) -> broadcast::Receiver<Arc<News>> {
        let mut watched = self.watched();
        if watched.is_empty() {
            tokio::spawn(self.clone().poll());
        }
        watched.entry(tenant.to_owned()).or_insert_with(|| broadcast::Sender::new(16)).subscribe()
    }

    /// Runs for as long as anyone watches.
    async fn poll(self) {
        let mut positions = HashMap::new();
        loop {
            let senders = {
                let mut watched = self.watched();
                watched.retain(|_, sender| sender.receiver_count() > 0);
                watched.clone()
            };
            if senders.is_empty() {
                return;
            }
            positions.retain(|tenant, _| senders.contains_key(tenant));
            let pause = match self.announce(&senders, &mut positions).await {
                Ok(true) => POLL,
                Ok(false) => continue,
                Err(_) => POLL * 20,
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Gives whether it reached the end of every log.
    async fn announce(
        &self,
        senders: &HashMap<String, broadcast::Sender<Arc<News>>>,
        positions: &mut HashMap<String, u64>,
    ) -> Result<bool> {
        let mut reached = true;
        for (tenant, size) in self.log.sizes(&senders.keys().cloned().collect::<Vec<_>>()).await? {
            let news = match positions.get(&tenant) {
                Some(&start) if start == size => continue,
                Some(&start) if start < size => {
                    let end = size.min(start + BATCH as u64).min(index::reach(start));
                    let page = self.log.range(&tenant, start..end).await?;
                    off_runtime(move || {
                        let mut postings = Postings::default();
                        page.entries.iter().for_each(|entry| postings.add(entry.seq, &index::terms(entry)));
                        postings.into_news(start..page.cut_after.map_or(end, |last| last + 1))
                    })
                    .await?
                }
                // Empty news at the end makes a watcher that began earlier catch up.
                _ => Postings::default().into_news(size..size),
            };
            reached &= news.range.end == size;
            positions.insert(tenant.clone(), news.range.end);
            senders.get(&tenant).and_then(|sender| sender.send(Arc::new(news)).ok());
        }
        Ok(reached)
    }
}

impl Follower {
    /// Every entry before this has been given, or doesn't match.
    pub fn position(&self) -> u64 {
        self.scan.left().start
    }

    /// The next entries, or none if `deadline` comes first.
    pub async fn next(&mut self, deadline: Instant) -> Result<Vec<Entry>> {
        loop {
            if self.scan.position().is_some() {
                let entries = self.scan.next(BATCH / 4).await?;
                if !entries.is_empty() {
                    return Ok(entries);
                }
            } else {
                match timeout_at(deadline, self.news.recv()).await {
                    Ok(Ok(news)) => self.scan.follow(&news).await?,
                    Ok(Err(RecvError::Lagged(_))) => self.scan.catch_up().await?,
                    Ok(Err(RecvError::Closed)) => return Err(Error::internal("the log is no longer followed")),
                    Err(_) => {}
                }
            }
            if Instant::now() >= deadline {
                return Ok(Vec::new());
            }
        }
    }
}
