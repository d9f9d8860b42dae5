//! The loop of an adapter worker: claim, execute, report.

use std::{pin::pin, sync::Arc, task::Poll, time::Duration};

use tokio::task::JoinSet;

use super::{BoxError, Client, Credentials, Job, Lease, Report};
use crate::{model::Result, pb};

/// A claim is never dropped half way, since that would lose its leases. So this is also how long a shutdown waits.
const CLAIM_WAIT: Duration = Duration::from_secs(1);
const MOST_ROWS: usize = 100;

/// Executes the queued calls of one connection.
pub struct Adapter<C> {
    pub client: Client,
    pub connection: String,
    /// The most effects to run at once.
    pub concurrency: usize,
    pub credentials: C,
}

impl<C: Credentials + 'static> Adapter<C> {
    /// Runs until `shutdown`, or until the gate refuses the token, and then lets the effects under way finish. While
    /// the gate can't be reached it starts nothing, and keeps trying.
    pub async fn run<E, F>(self, effect: E, shutdown: impl Future<Output = ()>) -> Result<()>
    where
        E: Fn(Job) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Report, BoxError>> + Send + 'static,
    {
        let Self { client, connection, concurrency, credentials } = self;
        let (shared, mut running, mut shutdown) = (Arc::new((credentials, effect)), JoinSet::new(), pin!(shutdown));
        let mut result = Ok(());
        while result.is_ok() && std::future::poll_fn(|it| Poll::Ready(shutdown.as_mut().poll(it).is_pending())).await {
            while running.try_join_next().is_some() {}
            // It takes only what it can start at once: a dispatch doesn't keep.
            let free = concurrency.max(1).saturating_sub(running.len());
            if free == 0 {
                running.join_next().await;
                continue;
            }
            match client.claim(&connection, free).await {
                Ok(leases) => leases.into_iter().for_each(|lease| {
                    let shared = Arc::clone(&shared);
                    running.spawn(async move {
                        let done = lease.execute(&shared.0, &shared.1).await;
                        for error in done.error.into_iter().chain(done.recorded.err().map(BoxError::from)) {
                            tracing::warn!(intent = done.report.intent_id, %error, "an attempt did not end cleanly");
                        }
                    });
                }),
                Err(error) if error.reason.is_transient() => tracing::warn!(%error, "no work can be claimed"),
                Err(error) => result = Err(error),
            }
        }
        while running.join_next().await.is_some() {}
        result
    }
}

impl Client {
    /// Up to `limit` queued calls that pass every check again. Waits a second if there is none.
    pub async fn claim(&self, connection: &str, limit: usize) -> Result<Vec<Lease>> {
        let wait = Some(CLAIM_WAIT.min(self.deadline / 2).into());
        let request = pb::ClaimRequest { connection: connection.to_owned(), limit: limit.min(MOST_ROWS) as u32, wait };
        let (claimed, sent) = self.send_timed(&request, |it| async move { self.gate().claim(it).await }).await?;
        let sent = sent + claimed.waited.map_or(Duration::ZERO, Duration::from);
        Ok(claimed.dispatches.into_iter().map(|dispatch| Lease::new(self.clone(), dispatch, sent)).collect())
    }
}
