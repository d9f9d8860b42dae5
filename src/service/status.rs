//! How the gate is doing, for those who run it.

use std::{sync::atomic::AtomicU64, time::Duration};

use prometheus_client::{encoding::text::encode, metrics::gauge::Gauge, registry::Registry};
use tokio::time::timeout;

use super::Service;
use crate::{
    model::{Error, Result},
    rules::state::Wants,
};

const PATIENCE: Duration = Duration::from_secs(3);

impl Service {
    /// Whether a batch could be loaded from a primary now.
    pub async fn is_ready(&self) -> bool {
        let load = async { self.store().session().await?.load("", &Wants::default()).await };
        timeout(PATIENCE, load).await.is_ok_and(|loaded| loaded.is_ok())
    }

    /// This process's metrics and the database's backlog, in the OpenMetrics text format.
    pub async fn exposition(&self) -> Result<String> {
        let mut registry = Registry::with_prefix("finalgate");
        self.metrics().register(&mut registry);
        let backlog = timeout(PATIENCE, self.audit()?.notifying.backlog()).await.ok().and_then(Result::ok);
        let mut gauge = |name: &str, help: &str, value: f64| {
            let gauge = Gauge::<f64, AtomicU64>::default();
            gauge.set(value);
            registry.register(name, help, gauge);
        };
        gauge("database_up", "Whether the database answered this scrape", u8::from(backlog.is_some()).into());
        if let Some(it) = backlog {
            gauge("outbox_rows", "Calls that wait for an adapter", it.outbox_rows as f64);
            gauge("outbox_age_seconds", "The longest wait of a call at the head of an outbox", it.outbox_age);
            gauge("unknown_attempts", "Attempts whose outcome is unknown", it.unknown_attempts as f64);
            gauge("unsealed_entries", "Log entries that no checkpoint covers", it.unsealed_entries as f64);
            gauge("sealing_lag_seconds", "The age of the oldest entry that no checkpoint covers", it.unsealed_age);
        }
        let mut text = String::new();
        encode(&mut text, &registry).map_err(|_| Error::internal("the metrics can't be written"))?;
        Ok(text)
    }
}
