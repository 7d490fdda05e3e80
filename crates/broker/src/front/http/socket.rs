//! Bounds the memory of a connection. Its buffer stays small and, since a reply keeps its memory until it has been sent,
//! it is closed if its client stops reading.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::services::Services;

/// A client that has read nothing for this long is cut off as soon as other requests wait for memory. Otherwise it
/// has until `http.read_timeout`.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// A connection's buffer doubles whenever a read fills it, and stays that large while the connection is idle. No read
/// fills one of 16 KiB.
pub(super) const LONGEST_READ: u64 = (16 << 10) - 1;

pub(super) type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub(super) struct WatchedSocket {
    stream: Stream,
    services: Arc<Services>,
    stall: Option<Stall>,
}

struct Stall {
    since: Instant,
    next_check: Pin<Box<Sleep>>,
}

impl WatchedSocket {
    pub(super) fn new(stream: Stream, services: Arc<Services>) -> Self {
        Self { stream, services, stall: None }
    }

    fn watch<T>(&mut self, context: &mut Context<'_>, written: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if written.is_ready() {
            self.stall = None;
            return written;
        }
        let limit = self.services.config.http.read_timeout;
        let next_check = || Box::pin(sleep(CHECK_EVERY.min(limit)));
        let stall = self.stall.get_or_insert_with(|| Stall { since: Instant::now(), next_check: next_check() });
        loop {
            ready!(stall.next_check.as_mut().poll(context));
            if stall.since.elapsed() >= limit || self.services.engine.memory().is_any_wanted() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            stall.next_check = next_check();
        }
    }
}

impl AsyncRead for WatchedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut (&mut self.stream).take(LONGEST_READ)).poll_read(context, buffer)
    }
}

impl AsyncWrite for WatchedSocket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.watch(context, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.watch(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// TLS keeps some of what is written, so this too can wait for the client.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(context);
        self.watch(context, flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let closed = Pin::new(&mut self.stream).poll_shutdown(context);
        self.watch(context, closed)
    }
}
