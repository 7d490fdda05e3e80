//! Tells a pooler from PostgreSQL itself.
//!
//! A server greets a client with the id of its process, for use in cancelling a statement. A pooler must make that id
//! up, since it does not know yet which processes will run the client's statements.

use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_postgres::{Client, Error};

/// What a server answers when it is asked for TLS.
const AGREES_TO_TLS: &[u8] = b"S";

pub(super) async fn is_behind_pooler(client: &Client) -> Result<bool, Error> {
    let serving: i32 = client.query_typed_one("select pg_backend_pid()", &[]).await?.get(0);
    Ok(greeting_process(client).await != Some(serving))
}

/// The driver shows the id only in a request to cancel, so one is written to memory and never sent.
async fn greeting_process(client: &Client) -> Option<i32> {
    let mut request = Vec::new();
    let stream = tokio::io::join(AGREES_TO_TLS, &mut request);
    client.cancel_token().cancel_query_raw(stream, SkipTls).await.ok()?;
    let (rest, _secret) = request.split_last_chunk::<4>()?;
    rest.last_chunk().copied().map(i32::from_be_bytes)
}

/// With `sslmode=require`, the driver writes to no stream that does not pass for TLS.
struct SkipTls;

struct Unencrypted<S>(S);

impl<S: AsyncRead + AsyncWrite + Unpin> TlsConnect<S> for SkipTls {
    type Stream = Unencrypted<S>;
    type Error = io::Error;
    type Future = Ready<io::Result<Unencrypted<S>>>;

    fn connect(self, stream: S) -> Self::Future {
        ready(Ok(Unencrypted(stream)))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> TlsStream for Unencrypted<S> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Unencrypted<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Unencrypted<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
