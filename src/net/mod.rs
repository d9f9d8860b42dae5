//! Taking connections and serving routes on them, for a gate and a relay alike.

mod certificates;
mod connection;
mod listener;

use std::time::Duration;

use axum::{
    Router,
    extract::Request,
    middleware::{self, Next},
    response::Response,
};
pub use certificates::{Certificates, Tls};
pub use connection::Peer;
pub use listener::Listener;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_stream::Stream;
use tokio_util::sync::CancellationToken;
use tonic::{
    Status,
    transport::{Server, server::Connected},
};

use crate::model::{Error, Result};

/// How long calls in flight get to finish after a shutdown. A silent peer can't hold it up for longer.
const DRAIN: Duration = Duration::from_secs(5);
/// Calls in flight on one connection.
const STREAMS: u32 = 1024;
/// A peer that has vanished is found by a ping this often.
const KEEP_ALIVE: Duration = Duration::from_secs(60);

pub fn is_grpc(request: &Request) -> bool {
    request.headers().get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// A gRPC client that asks for a service that isn't here gets a status, not a page.
pub fn not_for_grpc(pages: Router) -> Router {
    pages.layer(middleware::from_fn(async |request: Request, next: Next| -> Response {
        if is_grpc(&request) { Status::unimplemented("").into_http() } else { next.run(request).await }
    }))
}

/// Serves HTTP/1.1 and HTTP/2 until `shutdown`, and then lets the calls in flight finish.
pub async fn host<Io>(
    routes: Router,
    incoming: impl Stream<Item = std::io::Result<Io>>,
    shutdown: &CancellationToken,
) -> Result<()>
where
    Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let server = (Server::builder().max_concurrent_streams(STREAMS).accept_http1(true))
        // By default, a score of calls cancelled at once closes the connection under all the others.
        .http2_max_pending_accept_reset_streams(Some(STREAMS as usize))
        .http2_keepalive_interval(Some(KEEP_ALIVE))
        .add_routes(routes.into())
        .serve_with_incoming_shutdown(incoming, shutdown.cancelled());
    let deadline = async {
        shutdown.cancelled().await;
        tokio::time::sleep(DRAIN).await;
    };
    tokio::select! {
        result = server => result.map_err(|error| Error::internal(format!("the server failed: {error}"))),
        () = deadline => Ok(()),
    }
}
