//! The gRPC server. It carries requests to the service, and does nothing else.

mod audit;
mod call;
mod unary;

use std::time::Duration;

pub use call::{bearer, header};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_stream::Stream;
use tokio_util::sync::CancellationToken;
use tonic::{server::NamedService, service::Routes, transport::server::Connected};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{
    http, inbox,
    model::{Error, Result},
    net::{self, Listener},
    pb::{
        self, admin_service_server::AdminServiceServer, audit_service_server::AuditServiceServer,
        gate_service_server::GateServiceServer, review_service_server::ReviewServiceServer,
    },
    service::Service,
};

/// The empty name stands for the whole server.
const SERVICES: [&str; 5] = [
    "",
    GateServiceServer::<Service>::NAME,
    ReviewServiceServer::<Service>::NAME,
    AdminServiceServer::<Service>::NAME,
    AuditServiceServer::<audit::Audit>::NAME,
];

pub async fn serve(service: Service, listener: impl Into<Listener>, shutdown: CancellationToken) -> Result<()> {
    serve_on(service, listener.into().incoming(), shutdown).await
}

/// Serves gRPC, HTTP/JSON and the pages on any stream of connections, until `shutdown`.
pub async fn serve_on<Io>(
    service: Service,
    incoming: impl Stream<Item = std::io::Result<Io>>,
    shutdown: CancellationToken,
) -> Result<()>
where
    Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let failed = |error| Error::internal(format!("reflection can't be served: {error}"));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(pb::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (health, health_service) = tonic_health::server::health_reporter();
    announce(&health, true).await;

    let rpcs = Routes::new(health_service)
        .add_service(reflection().build_v1().map_err(failed)?)
        .add_service(reflection().build_v1alpha().map_err(failed)?)
        .add_service(GateServiceServer::new(service.clone()))
        .add_service(ReviewServiceServer::new(service.clone()))
        .add_service(AuditServiceServer::new(audit::Audit { service: service.clone(), shutdown: shutdown.clone() }))
        .add_service(AdminServiceServer::new(service.clone()));
    // A gRPC call is routed before any of this, and passes through none of it.
    let web = inbox::router(service.clone(), shutdown.clone()).merge(http::router(rpcs.clone())?);
    let routes = rpcs.into_axum_router().fallback_service(net::not_for_grpc(web));
    tokio::select! {
        result = net::host(routes, incoming, &shutdown) => result,
        never = follow_database(&service, &health) => never,
    }
}

async fn announce(health: &HealthReporter, ready: bool) {
    for name in SERVICES {
        health.set_service_status(name, if ready { ServingStatus::Serving } else { ServingStatus::NotServing }).await;
    }
}

async fn follow_database<Never>(service: &Service, health: &HealthReporter) -> Never {
    let mut ready = true;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if service.is_ready().await != ready {
            ready = !ready;
            tracing::warn!(ready, "the gate's readiness changed");
            announce(health, ready).await;
        }
    }
}
