//! Finding what has come due, and sending it through the lanes like any other command.

use std::{sync::Arc, time::Duration};

use tokio::task::JoinSet;

use super::{Engine, Ticket};
use crate::{
    model::Result,
    rules::{commands::sweep, state::Wants},
};

const PAUSE: Duration = Duration::from_millis(250);

impl Engine {
    /// Deals with the head of each queue that is due, in the tenants that are `wanted`. False if there was none.
    ///
    /// It fails only once all that is left fails.
    pub async fn sweep_once(self: &Arc<Self>, wanted: impl Fn(&str) -> bool) -> Result<bool> {
        let mut sweeps = JoinSet::new();
        for (tenant, queue) in self.store.due_queues().await?.into_iter().filter(|(tenant, _)| wanted(tenant)) {
            let mut wants = Wants::default();
            wants.scan(sweep::scan(&queue));
            sweeps.spawn(self.submit(&tenant, wants, Ticket::default(), move |tx| Ok(sweep::run(tx, &queue))));
        }
        let (mut any_done, mut failure) = (false, None);
        for swept in sweeps.join_all().await {
            any_done |= swept.as_ref().is_ok_and(|swept| swept.any_done);
            failure = failure.or(swept.map_or_else(Some, |swept| swept.failure));
        }
        failure.filter(|_| !any_done).map_or(Ok(any_done), Err)
    }

    /// Sweeps every tenant until it is dropped. Any number of replicas may.
    pub async fn keep_sweeping(self: &Arc<Self>) {
        let mut last_failure = None;
        loop {
            let swept = self.sweep_once(|_| true).await;
            if let Some(error) = swept.as_ref().err().filter(|error| last_failure.as_ref() != Some(*error)) {
                tracing::warn!(%error, "a sweep failed");
                last_failure = Some(error.clone());
            }
            if swept != Ok(true) {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}
