//! The port for probes and scrapes. It has no TLS and takes no token, and so tells nothing about any tenant.

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use tokio_util::sync::CancellationToken;

use crate::service::Service;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `/healthz` answers while the process runs, and `/readyz` says whether it should be sent calls.
pub fn probes<F>(ready: impl Fn() -> F + Clone + Send + Sync + 'static, shutdown: CancellationToken) -> Router
where
    F: Future<Output = bool> + Send,
{
    let readiness = move || async move {
        match !shutdown.is_cancelled() && ready().await {
            true => (StatusCode::OK, "ready\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        }
    };
    Router::new().route("/healthz", get(async || "alive\n")).route("/readyz", get(readiness))
}

/// The probes and `/metrics`.
pub fn of_gate(service: Service, shutdown: CancellationToken) -> Router {
    let probed = service.clone();
    let ready = move || {
        let service = probed.clone();
        async move { service.is_ready().await }
    };
    let metrics = move || async move {
        let text = service.exposition().await.map_err(|error| (super::status(&error), error.message));
        text.map(|text| ([(CONTENT_TYPE, OPEN_METRICS)], text))
    };
    probes(ready, shutdown).route("/metrics", get(metrics))
}
