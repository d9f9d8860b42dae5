//! The gRPC server. It carries requests to the service, and does nothing else.

mod audit;
mod gathered;
mod unary;

use std::time::Duration;

use axum::{
    extract::Request,
    middleware::{self, Next},
    response::Response,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_stream::{Stream, StreamExt};
use tokio_util::sync::CancellationToken;
use tonic::{
    Status,
    service::Routes,
    transport::{
        Server,
        server::{Connected, TcpIncoming},
    },
};

use crate::{
    http, inbox,
    model::{Error, Result},
    pb::{
        self, admin_service_server::AdminServiceServer, audit_service_server::AuditServiceServer,
        gate_service_server::GateServiceServer, review_service_server::ReviewServiceServer,
    },
    service::Service,
};

/// How long calls in flight get to finish after a shutdown. A silent peer can't hold it up for longer.
const DRAIN: Duration = Duration::from_secs(5);
/// Calls in flight on one connection.
const STREAMS: u32 = 1024;

pub async fn serve(service: Service, listener: TcpListener, shutdown: CancellationToken) -> Result<()> {
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    serve_on(service, incoming.map(|stream| stream.map(gathered::Gathered::new)), shutdown).await
}

/// A gRPC client that asks for a service that isn't here gets a status, not a page.
async fn unknown_rpc(request: Request, next: Next) -> Response {
    let kind = request.headers().get("content-type");
    if kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        return Status::unimplemented("").into_http();
    }
    next.run(request).await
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
    let failed = |error: &dyn std::error::Error| Error::internal(format!("the server failed: {error}"));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(pb::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<GateServiceServer<Service>>().await;
    health.set_serving::<ReviewServiceServer<Service>>().await;
    health.set_serving::<AdminServiceServer<Service>>().await;
    health.set_serving::<AuditServiceServer<audit::Audit>>().await;

    let rpcs = Routes::new(health_service)
        .add_service(reflection().build_v1().map_err(|error| failed(&error))?)
        .add_service(reflection().build_v1alpha().map_err(|error| failed(&error))?)
        .add_service(GateServiceServer::new(service.clone()))
        .add_service(ReviewServiceServer::new(service.clone()))
        .add_service(AuditServiceServer::new(audit::Audit { service: service.clone(), shutdown: shutdown.clone() }))
        .add_service(AdminServiceServer::new(service.clone()));
    // A gRPC call is routed before any of this, and passes through none of it.
    let web = inbox::router(service, shutdown.clone()).merge(http::router(rpcs.clone())?);
    let routes = rpcs.into_axum_router().fallback_service(web.layer(middleware::from_fn(unknown_rpc)));
    let server = (Server::builder().max_concurrent_streams(STREAMS).accept_http1(true))
        // By default, a score of calls cancelled at once closes the connection under all the others.
        .http2_max_pending_accept_reset_streams(Some(STREAMS as usize))
        .add_routes(routes.into())
        .serve_with_incoming_shutdown(incoming, shutdown.cancelled());
    let deadline = async {
        shutdown.cancelled().await;
        tokio::time::sleep(DRAIN).await;
    };
    tokio::select! {
        result = server => result.map_err(|error| failed(&error)),
        () = deadline => Ok(()),
    }
}
