//! What surrounds every call: its caller, its span and its metrics.

use std::{collections::HashMap, time::Instant};

use futures_util::FutureExt;
use opentelemetry::{Context, propagation::TextMapPropagator, trace::TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tonic::{Request, metadata::MetadataMap};
use tracing::{Instrument, Span, field::Empty};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::{
    model::Result,
    net::Peer,
    pb::ErrorReason,
    service::{Caller, Service},
};

/// Empty if it is absent, or is not text.
pub fn header<'a>(metadata: &'a MetadataMap, name: &str) -> &'a str {
    metadata.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// The request's token, or nothing.
pub fn bearer(metadata: &MetadataMap) -> &str {
    let bearer = header(metadata, "authorization").split_once(' ');
    bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token.trim())
}

pub(super) fn caller<R>(service: &Service, request: &Request<R>) -> Result<Caller> {
    let certified = request.extensions().get::<Peer>().and_then(|peer| peer.certified.as_ref());
    service.caller(bearer(request.metadata()), certified)
}

/// The trace that the caller is in, by `traceparent` or, if that is empty, by the request's headers.
pub(super) fn trace(metadata: &MetadataMap, traceparent: &str) -> Option<Context> {
    let headers = match traceparent {
        "" => ["traceparent", "tracestate"].map(|name| (name, header(metadata, name))),
        given => [("traceparent", given), ("tracestate", "")],
    };
    let [(_, parent), _] = headers;
    let carrier = || HashMap::from(headers.map(|(name, value)| (name.to_owned(), value.to_owned())));
    (!parent.is_empty()).then(|| TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier()))
}

/// One call that is under way.
pub(super) struct Call {
    service: Service,
    /// The name of the request's type.
    request: &'static str,
    span: Span,
    started: Instant,
}

impl Call {
    /// Also tells `caller` which trace its decisions belong to.
    pub fn begin(
        service: &Service,
        request: &'static str,
        caller: Option<&mut Caller>,
        trace: Option<Context>,
    ) -> Self {
        let span = tracing::info_span!(
            target: "finalgate::rpc", "rpc",
            otel.name = request.trim_end_matches("Request"), otel.kind = "server", otel.status_code = Empty,
            tenant = caller.as_ref().map(|caller| &caller.tenant), error = Empty, decision = Empty, outcome = Empty,
        );
        let trace = match trace {
            _ if span.is_disabled() => trace,
            Some(parent) => span.set_parent(parent).ok().map(|()| span.context()),
            None => Some(span.context()),
        };
        if let (Some(caller), Some(trace)) = (caller, trace.filter(|trace| trace.span().span_context().is_valid())) {
            caller.trace_id = trace.span().span_context().trace_id().to_string();
        }
        Self { service: service.clone(), request, span, started: Instant::now() }
    }

    pub fn run<T>(self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        work.instrument(self.span.clone()).inspect(move |result| {
            let (method, error) = (self.request.trim_end_matches("Request"), result.as_ref().err());
            self.service.metrics().answered(method, self.started.elapsed(), error.map(|error| error.reason));
            if let Some(error) = error {
                // The message can quote the request.
                self.span.record("error", error.reason.as_str_name()).record("otel.status_code", "error");
                if error.reason == ErrorReason::Internal {
                    tracing::error!(method, %error, "a request failed");
                }
            }
        })
    }
}
