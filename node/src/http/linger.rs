//! Closes a connection so that its last answer arrives.
//!
//! Closing with input unread sends a reset. A client that writes its whole body before it reads would then see a
//! broken pipe, and not the refusal that tells it what is wrong.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::{BoxFuture, MaybeDone};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// A stream whose shutdown discards input until the client hangs up.
pub struct Lingering {
    stream: TcpStream,
    is_shut: bool,
    patience: MaybeDone<BoxFuture<'static, ()>>,
}

impl Lingering {
    /// `patience` is first polled at the shutdown, and ends the wait.
    pub fn new(stream: TcpStream, patience: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { stream, is_shut: false, patience: MaybeDone::Future(patience.boxed()) }
    }
}

impl AsyncRead for Lingering {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, out)
    }
}

impl AsyncWrite for Lingering {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_shut {
            ready!(Pin::new(&mut self.stream).poll_shutdown(context))?;
            self.is_shut = true;
        }
        let mut discarded = [0; 16 * 1024];
        while self.patience.poll_unpin(context).is_pending() {
            let mut input = ReadBuf::new(&mut discarded);
            ready!(self.as_mut().poll_read(context, &mut input))?;
            if input.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
