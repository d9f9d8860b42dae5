//! Finding what has come due, and sending it through the lanes like any other command.

use std::{sync::Arc, time::Duration};

use tokio::task::JoinSet;

use super::Engine;
use crate::{
    model::Result,
    rules::{commands::sweep, state::Wants},
};

const PAUSE: Duration = Duration::from_millis(250);

impl Engine {
    /// Deals with the head of each queue that is due, in the tenants that are `wanted`. False if there was none.
    pub async fn sweep_once(self: &Arc<Self>, wanted: impl Fn(&str) -> bool) -> Result<bool> {
        let mut sweeps = JoinSet::new();
        for (tenant, queue) in self.store.due_queues().await?.into_iter().filter(|(tenant, _)| wanted(tenant)) {
            let (engine, mut wants) = (Arc::clone(self), Wants::default());
            wants.scan(sweep::scan(&queue));
            sweeps.spawn(async move { engine.submit(&tenant, wants, 0, move |tx| sweep::run(tx, &queue)).await });
        }
        let results = sweeps.join_all().await;
        let any = !results.is_empty();
        results.into_iter().collect::<Result<()>>().map(|()| any)
    }

    /// Sweeps every tenant until it is dropped. Any number of replicas may.
    pub async fn keep_sweeping(self: &Arc<Self>) {
        loop {
            let swept = self.sweep_once(|_| true).await.inspect_err(|error| tracing::warn!(%error, "a sweep failed"));
            if swept != Ok(true) {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}
