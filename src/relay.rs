//! A sidecar with no keys and no database. It passes each call to a remote gate under the caller's own token, sends
//! FinalGate calls that wait together as one batch, and remembers no answer.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{any, post},
};
use futures_util::TryFutureExt;
use quick_cache::sync::Cache;
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body, server::Grpc, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tower::{ServiceExt, service_fn};

use crate::{
    Client,
    client::unreachable_gate,
    grpc, http,
    model::{Codec, Result},
    net::{self, Listener},
    pb::{FinalGateRequest, FinalGateResponse},
};

/// For a batch. A caller's own deadline ends its wait sooner.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Relay {
    upstream: Channel,
    /// By token, since a batch has one.
    clients: Arc<Cache<String, Client>>,
}

impl Relay {
    pub fn new(upstream: Channel) -> Self {
        Self { upstream, clients: Arc::new(Cache::new(1024)) }
    }

    /// Whether the gate says that it is.
    pub async fn is_ready(self) -> bool {
        let mut health = HealthClient::new(self.upstream);
        let answer = tokio::time::timeout(Duration::from_secs(3), health.check(HealthCheckRequest::default())).await;
        matches!(answer, Ok(Ok(answer)) if answer.get_ref().status() == ServingStatus::Serving)
    }

    /// Serves gRPC and HTTP/JSON until `shutdown`.
    pub async fn serve(self, listener: Listener, shutdown: CancellationToken) -> Result<()> {
        let rpcs = (Router::new().route("/finalgate.v1.GateService/FinalGate", post(final_gate)))
            .fallback_service(any(forward).with_state(self.clone()))
            .with_state(self);
        let routes = rpcs.clone().merge(http::router(rpcs.into())?);
        net::host(routes, listener.incoming(), &shutdown).await
    }

    async fn ask(&self, request: tonic::Request<FinalGateRequest>) -> Result<FinalGateResponse> {
        let (metadata, _, request) = request.into_parts();
        let token = grpc::bearer(&metadata);
        let client = || Client::on(self.upstream.clone(), token).map(|client| client.with_deadline(PATIENCE));
        let client = self.clients.get_or_insert_with(token, client)?;
        client.in_trace(grpc::header(&metadata, "traceparent")).ask_once(request).await
    }
}

async fn final_gate(State(relay): State<Relay>, request: Request) -> Response {
    let ask = service_fn(|request| relay.ask(request).map_ok(tonic::Response::new).map_err(Status::from));
    Grpc::new(Codec::<FinalGateResponse, FinalGateRequest>::default()).unary(ask, request).await.into_response()
}

async fn forward(State(relay): State<Relay>, request: Request) -> Response {
    if !net::is_grpc(&request) {
        return (StatusCode::NOT_FOUND, "A relay has no pages. Open the gate's own address.\n").into_response();
    }
    match relay.upstream.oneshot(request.map(Body::new)).await {
        Ok(response) => response.into_response(),
        Err(error) => Status::from(unreachable_gate(&error)).into_http(),
    }
}
