//! Accepts connections, and takes each request through the guards to its handler.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::body::{self, Buffers};
use super::call::Call;
use super::guard;
use super::reply::{Reply, refusal};
use super::routes::{self, Route};
use crate::broker::Broker;

/// How long requests in flight may take once the broker is stopping.
const DRAIN: Duration = Duration::from_secs(20);
/// The most that a connection buffers, which is also the limit on a request's head.
const CONNECTION_BUFFER_BYTES: usize = 256 << 10;

pub(crate) async fn serve(broker: &Arc<Broker>, listener: TcpListener) {
    let (places, tasks) = (Arc::new(Semaphore::new(broker.config.http.max_connections)), TaskTracker::new());
    let buffers = Arc::new(Buffers::new(broker.config.http.buffer_mb));
    let accepting = async {
        // At the limit, new connections wait in the kernel's backlog.
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let connection = converse(broker.clone(), buffers.clone(), stream);
                    tasks.spawn(async move { (connection.await, place) });
                }
                Err(error) => {
                    broker.stats.complain("cannot accept a connection", &error);
                    sleep(Duration::from_millis(50)).await;
                }
            }
        }
    };
    broker.stopping.run_until_cancelled(accepting).await;
    drop(listener);
    tasks.close();
    let _ = timeout(DRAIN, tasks.wait()).await;
}

async fn converse(broker: Arc<Broker>, buffers: Arc<Buffers>, stream: TcpStream) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| async { Ok::<_, Infallible>(respond(&broker, &buffers, request).await) });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(broker.config.http.read_timeout)
        .max_buf_size(CONNECTION_BUFFER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    // A token of its own, since polling a shared one takes a shared lock.
    if broker.stopping.child_token().run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

async fn respond(broker: &Arc<Broker>, buffers: &Buffers, request: Request<Incoming>) -> Reply {
    // Boxed, so that a parked pop holds on to neither this step's state nor the connection's buffer.
    match Box::pin(receive(broker, buffers, request)).await {
        Ok((route, call, _room)) => (route.handler)(call).await.unwrap_or_else(|error| *refusal(error)),
        Err(reply) => *reply,
    }
}

type Received<'a> = (&'static Route, Call, [Option<SemaphorePermit<'a>>; 2]);

async fn receive<'a>(
    broker: &Arc<Broker>,
    buffers: &'a Buffers,
    request: Request<Incoming>,
) -> Result<Received<'a>, Box<Reply>> {
    let (head, mut incoming) = request.into_parts();
    let wait = broker.config.http.read_timeout;
    let received = async {
        let (route, path) = routes::find(&head.method, head.uri.path())?;
        let caller = guard::admit(broker, route, &head.headers).await.map_err(refusal)?;
        let (body, room) = buffers.read(broker, route.is_shed, &mut incoming, wait).await.map_err(refusal)?;
        let turn = if route.is_shed { Some(buffers.turn(body.len()).await.map_err(refusal)?) } else { None };
        let query = head.uri.query().unwrap_or_default().to_owned();
        Ok((route, Call { broker: broker.clone(), caller, path, query, body }, [room, turn]))
    };
    let received = received.await;
    if received.is_err() && !head.headers.contains_key(hyper::header::EXPECT) {
        body::discard(incoming).await;
    }
    received
}
