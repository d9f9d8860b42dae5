//! Where connections come from: a TCP port, with or without TLS, or a Unix socket.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::{FutureExt, Stream, StreamExt, future::BoxFuture, stream};
use tokio::{
    net::{TcpListener, UnixListener},
    time::{sleep, timeout},
};

use super::{Peer, Tls, certificates, connection::Connection};

/// Handshakes under way at once, and how long each may take.
const HANDSHAKES: (usize, Duration) = (1024, Duration::from_secs(10));

pub enum Listener {
    Tcp(TcpListener),
    Tls(TcpListener, Box<Tls>),
    Unix(UnixListener, PathBuf),
}

impl From<TcpListener> for Listener {
    fn from(listener: TcpListener) -> Self {
        Self::Tcp(listener)
    }
}

impl Listener {
    /// For the socket's owner and group. It replaces a socket on which nobody listens, and nothing else.
    pub fn unix(path: &Path) -> io::Result<Self> {
        let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        let is_socket = fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_socket());
        if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
            fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o660))?;
        Ok(Self::Unix(listener, std::path::absolute(path)?))
    }

    /// What a client on this machine would connect to.
    pub fn url(&self) -> io::Result<String> {
        Ok(match self {
            Self::Tcp(listener) => format!("http://{}", listener.local_addr()?),
            Self::Tls(listener, _) => format!("https://{}", listener.local_addr()?),
            Self::Unix(_, path) => format!("unix:{}", path.display()),
        })
    }

    /// Gives the rest of the work, which must hold up no other connection.
    async fn accept(&mut self) -> io::Result<BoxFuture<'static, Option<Connection>>> {
        let tcp = async |listener: &TcpListener| {
            let (stream, _) = listener.accept().await?;
            stream.set_nodelay(true).map(|()| stream)
        };
        let plain = match self {
            Self::Tcp(listener) => Connection::new(tcp(listener).await?.into_split(), Peer::default()),
            Self::Unix(listener, _) => Connection::new(listener.accept().await?.0.into_split(), Peer::default()),
            Self::Tls(listener, tls) => {
                let stream = tcp(listener).await?;
                let handshake = timeout(HANDSHAKES.1, tls.acceptor().accept(stream));
                return Ok(Box::pin(async {
                    let stream = handshake.await.ok()?;
                    let stream = stream.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed")).ok()?;
                    let peer = certificates::peer(stream.get_ref().1.peer_certificates());
                    Some(Connection::new(tokio::io::split(stream), peer))
                }));
            }
        };
        Ok(std::future::ready(Some(plain)).boxed())
    }

    /// Never ends: running out of file descriptors is no reason to drop the connections that exist.
    pub fn incoming(self) -> impl Stream<Item = io::Result<Connection>> + Send {
        let accepted = stream::unfold(self, |mut listener| async {
            loop {
                match listener.accept().await {
                    Ok(rest) => return Some((rest, listener)),
                    Err(error) => tracing::warn!(%error, "a connection could not be accepted"),
                }
                sleep(Duration::from_millis(100)).await;
            }
        });
        accepted.buffer_unordered(HANDSHAKES.0).filter_map(|connection| async { connection.map(Ok) })
    }
}
