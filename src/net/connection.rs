//! A connection that sends in one system call all that was written since it last sent.
//!
//! A batch answers many calls at once, and HTTP/2 would flush each answer by itself.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};
use tonic::transport::server::Connected;

use crate::tasks::go_to_the_back;

const BUFFER_BYTES: usize = 64 << 10;

/// Who is at the other end. Each request has this among its extensions.
#[derive(Clone, Default)]
pub struct Peer {
    /// The URI and DNS names in its verified client certificate, if it showed one.
    pub certified: Option<Arc<[String]>>,
}

pub struct Connection {
    reading: Box<dyn AsyncRead + Send + Unpin>,
    writing: DuplexStream,
    peer: Peer,
}

impl Connection {
    pub(super) fn new(
        (reading, socket): (impl AsyncRead + Send + Unpin + 'static, impl AsyncWrite + Send + Unpin + 'static),
        peer: Peer,
    ) -> Self {
        let (writing, written) = tokio::io::duplex(BUFFER_BYTES);
        // It ends when the socket fails, which the next write then does too, or when all is sent after a close.
        tokio::spawn(send(written, socket));
        Self { reading: Box::new(reading), writing, peer }
    }
}

async fn send(mut written: DuplexStream, mut socket: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(BUFFER_BYTES);
    while written.read_buf(&mut bytes).await? > 0 {
        go_to_the_back().await;
        written.read_buf(&mut bytes).now_or_never().transpose()?;
        socket.write_all(&bytes).await?;
        socket.flush().await?;
        bytes.clear();
    }
    Ok(())
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reading).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.writing).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writing).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writing).poll_shutdown(context)
    }
}
