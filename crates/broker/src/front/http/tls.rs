//! The start of a connection over HTTPS.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The first byte that a client of TLS sends.
const HANDSHAKE_RECORD: u8 = 22;
/// Of a request in plain text, so much is read. Closing with unread bytes would reset the connection, and lose the reply.
const MOST_DISCARDED_BYTES: u64 = 1 << 20;
const PLAIN_TEXT_REFUSAL: &str = r#"{"success":false,"error":"this broker speaks only https","code":"bad_request"}"#;

pub(super) async fn handshake(acceptor: &TlsAcceptor, mut stream: TcpStream) -> io::Result<Box<TlsStream<TcpStream>>> {
    let steps = async {
        let mut first = [0];
        if stream.peek(&mut first).await? > 0 && first != [HANDSHAKE_RECORD] {
            refuse_plain_text(&mut stream).await?;
            return Err(io::Error::other("the client does not speak TLS"));
        }
        acceptor.accept(stream).await.map(Box::new)
    };
    timeout(HANDSHAKE_TIMEOUT, steps).await?
}

async fn refuse_plain_text(stream: &mut TcpStream) -> io::Result<()> {
    let head = "HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-type: application/json\r\ncontent-length: ";
    stream.write_all(format!("{head}{}\r\n\r\n{PLAIN_TEXT_REFUSAL}", PLAIN_TEXT_REFUSAL.len()).as_bytes()).await?;
    stream.shutdown().await?;
    copy(&mut stream.take(MOST_DISCARDED_BYTES), &mut sink()).await.map(drop)
}
