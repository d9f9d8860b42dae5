//! A connection that sends in one system call all that was written since it last sent.
//!
//! A batch answers many calls at once, and HTTP/2 would flush each answer by itself.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader, DuplexStream, ReadBuf},
    net::{TcpStream, tcp::OwnedReadHalf},
};
use tonic::transport::server::Connected;

const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Gathered {
    reading: OwnedReadHalf,
    writing: DuplexStream,
}

impl Gathered {
    pub fn new(stream: TcpStream) -> Self {
        let (reading, mut socket) = stream.into_split();
        let (writing, written) = tokio::io::duplex(BUFFER_BYTES);
        let send =
            async move { tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, written), &mut socket).await };
        // It ends when the socket fails, which the next write then does too, or when all is sent after a close.
        tokio::spawn(send);
        Self { reading, writing }
    }
}

impl Connected for Gathered {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Gathered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reading).poll_read(context, buffer)
    }
}

impl AsyncWrite for Gathered {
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
