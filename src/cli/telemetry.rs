//! A server's logs and traces.

use std::{
    env,
    io::{self, IsTerminal},
};

use anyhow::{Context, Result};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::{Level, Subscriber};
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::{FilterExt, Targets, filter_fn},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

const RPC_SPANS: &str = "finalgate::rpc";
/// Warnings, less the driver's for each connection that it discards. A clean stop can cause that one, and a statement
/// that fails is logged by whatever sent it.
const WARNINGS: &str = "warn,sqlx_core::pool::connection=error";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// One object on each line
    Json,
    Text,
}

/// Sends the last traces when it is dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Logs what `RUST_LOG` asks for, or else warnings and the gate's own events down to `level`. Exports traces if an
    /// OTLP endpoint is set.
    pub fn start(level: Level, format: Format) -> Result<Self> {
        let set = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let provider = set("OTEL_EXPORTER_OTLP_ENDPOINT").map(|_| provider(set("OTEL_SERVICE_NAME"))).transpose()?;
        let filter = set("RUST_LOG").unwrap_or_else(|| format!("{WARNINGS},finalgate={level}"));
        subscriber(&filter, format, provider.as_ref()).try_init()?;
        Ok(Self(provider))
    }
}

fn subscriber(log_filter: &str, format: Format, provider: Option<&SdkTracerProvider>) -> impl Subscriber + use<> {
    // With no layer interested in it, the span of an RPC is never made.
    let not_rpc_spans = filter_fn(|site| !(site.is_span() && site.target() == RPC_SPANS));
    let logs = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let logs = match format {
        Format::Json => logs.json().flatten_event(true).boxed(),
        Format::Text => logs.with_ansi(io::stderr().is_terminal()).boxed(),
    };
    let logs = logs.with_filter(not_rpc_spans.and(EnvFilter::builder().parse_lossy(log_filter)));
    let traces = provider.map(|provider| {
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("finalgate"));
        layer.with_filter(Targets::new().with_target("finalgate", Level::INFO))
    });
    // An absent layer would count as interested in every span.
    let layers: Vec<_> = [logs.boxed()].into_iter().chain(traces.map(Layer::boxed)).collect();
    tracing_subscriber::registry().with(layers)
}

fn provider(service_name: Option<String>) -> Result<SdkTracerProvider> {
    let exporter = (opentelemetry_otlp::SpanExporter::builder().with_tonic().build())
        .context("can't export traces to OTEL_EXPORTER_OTLP_ENDPOINT")?;
    let resource = Resource::builder().with_service_name(service_name.unwrap_or_else(|| "finalgate".to_owned()));
    Ok(SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build())
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.take().map(|provider| provider.shutdown()) {
            tracing::warn!(%error, "the last traces were not exported");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_span_of_an_rpc_is_made_only_for_an_exporter() {
        let made = |provider| {
            let span = || !tracing::info_span!(target: RPC_SPANS, "rpc").is_disabled();
            tracing::subscriber::with_default(subscriber("trace", Format::Json, provider), span)
        };
        let provider = SdkTracerProvider::builder().build();
        assert!(!made(None));
        assert!(made(Some(&provider)));
    }
}
