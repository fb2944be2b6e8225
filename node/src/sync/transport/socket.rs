//! A connection, with or without TLS, that can be closed from outside.
//!
//! Once tonic has a socket it keeps it until the peer lets go, which a peer behind a dead link never does.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::transport::server::Connected;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// When bytes last came in. On a slow link that can be long before a whole message has.
#[derive(Clone)]
pub struct Pulse(Arc<Mutex<Instant>>);

impl Pulse {
    pub fn last(&self) -> Instant {
        *self.0.lock()
    }
}

/// One goes around the TCP stream, to take its pulse, and one around whatever is layered on that.
pub struct Socket {
    stream: Box<dyn Stream>,
    handle: Handle,
    closed: Pin<Box<WaitForCancellationFutureOwned>>,
}

/// Reaches each request on an accepted socket as an extension.
#[derive(Clone)]
pub struct Handle {
    /// Cancel it to close the socket. It is also cancelled when the socket is dropped.
    pub close: CancellationToken,
    /// Cancelled once the socket carries an authenticated call.
    pub in_use: CancellationToken,
    pub pulse: Pulse,
}

impl Handle {
    pub fn new(close: CancellationToken) -> Self {
        Self { close, in_use: CancellationToken::new(), pulse: Pulse(Arc::new(Mutex::new(Instant::now()))) }
    }
}

impl Socket {
    pub fn new(stream: Box<dyn Stream>, handle: &Handle) -> Self {
        Self { stream, handle: handle.clone(), closed: Box::pin(handle.close.clone().cancelled_owned()) }
    }

    fn poll_open<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut dyn Stream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.closed.as_mut().poll(context).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        poll(Pin::new(&mut *self.stream), context)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.handle.close.cancel();
    }
}

impl Connected for Socket {
    type ConnectInfo = Handle;

    fn connect_info(&self) -> Handle {
        self.handle.clone()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (socket, filled) = (self.get_mut(), out.filled().len());
        let read = socket.poll_open(context, |stream, context| stream.poll_read(context, out));
        if out.filled().len() > filled {
            *socket.handle.pulse.0.lock() = Instant::now();
        }
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().poll_open(context, |stream, context| stream.poll_write(context, bytes))
    }

    /// TLS has one write in which to send an alert, behind whatever else it has queued.
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_open(context, |stream, context| stream.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_open(context, |stream, context| stream.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_open(context, |stream, context| stream.poll_shutdown(context))
    }
}
