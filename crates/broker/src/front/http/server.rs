//! Accepts connections, and takes each request through the guards to its handler.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use freshq_engine::Purpose;
use freshq_protocol::Traceparent;
use freshq_traces::Span;
use futures_util::future::BoxFuture;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::body::{self, Body};
use super::call::Call;
use super::reply::{Reply, UNCOUNTED_BYTES, for_hyper, holding, refusal};
use super::repoll::with_repolling;
use super::route::{Found, Route, Router};
use super::socket::{Stream, WatchedSocket};
use super::{guard, tls};
use crate::error::Result;
use crate::services::Services;

/// How long requests in flight may take once the broker is stopping.
const TIME_TO_FINISH: Duration = Duration::from_secs(20);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);
/// The most that a connection buffers, which is also the limit on a request's head.
const CONNECTION_BUFFER_BYTES: usize = 256 << 10;

struct Server {
    services: Arc<Services>,
    router: Router,
    gateway: Gateway,
}

/// A protocol that names its actions in another way than by method and path, and has refusals of its own. It takes its
/// requests through the guards itself.
pub(crate) struct Gateway {
    pub(crate) takes: fn(&Request<Incoming>) -> bool,
    pub(crate) respond: fn(Arc<Services>, Request<Incoming>) -> BoxFuture<'static, Reply>,
}

/// A request that is ready for its handler.
struct Received<'a> {
    route: &'a Route,
    call: Call,
    span: Option<Span>,
}

/// Serves until the broker is stopping, and then lets the requests in flight finish.
pub(crate) async fn serve(services: &Arc<Services>, router: Router, gateway: Gateway, listener: TcpListener) {
    let server = Arc::new(Server { services: services.clone(), router, gateway });
    let connections = TaskTracker::new();
    services.stopping.run_until_cancelled(server.accept(listener, &connections)).await;
    connections.close();
    let _ = timeout(TIME_TO_FINISH, connections.wait()).await;
}

impl Server {
    async fn accept(self: &Arc<Self>, listener: TcpListener, connections: &TaskTracker) {
        let places = Arc::new(Semaphore::new(self.services.config.http.max_connections));
        // At the limit, new connections wait in the kernel's backlog.
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let server = self.clone();
                    connections.spawn(async move {
                        server.converse(stream).await;
                        drop(place);
                    });
                }
                Err(error) => {
                    self.services.engine.stats().complain("cannot accept a connection", &error);
                    sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            }
        }
    }

    /// None if the handshake fails, or the broker stops first.
    async fn open(&self, stream: TcpStream) -> Option<Stream> {
        let _ = stream.set_nodelay(true);
        let Some(acceptor) = &self.services.tls else { return Some(Stream::Left(stream)) };
        let secured = self.services.stopping.run_until_cancelled(Box::pin(tls::handshake(acceptor, stream))).await?;
        secured.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed")).ok().map(Stream::Right)
    }

    async fn converse(&self, stream: TcpStream) {
        let Some(stream) = self.open(stream).await else { return };
        let socket = TokioIo::new(WatchedSocket::new(stream, self.services.clone()));
        let service = service_fn(|request| async {
            let mut reply = self.respond(request).await;
            // The client's next connection then goes through its balancer again, and so to another broker.
            if self.services.drain.has_begun() {
                reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(for_hyper(reply))
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new());
        builder.header_read_timeout(self.services.config.http.read_timeout);
        builder.max_buf_size(CONNECTION_BUFFER_BYTES);
        let mut connection = pin!(builder.serve_connection(socket, service));
        // Each connection has a token of its own, since polling a shared one takes a shared lock.
        let stopping = self.services.stopping.child_token();
        if stopping.run_until_cancelled(with_repolling(connection.as_mut())).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    async fn respond(&self, request: Request<Incoming>) -> Reply {
        if (self.gateway.takes)(&request) {
            return (self.gateway.respond)(self.services.clone(), request).await;
        }
        // It is boxed, so that a parked pop holds on to neither this step's state nor the connection's buffer.
        let Received { route, call, span } = match Box::pin(self.receive(request)).await {
            Ok(received) => received,
            Err(reply) => return *reply,
        };
        let outcome = match (route.handler)(call).await {
            Ok(reply) if route.is_listing => self.count_listing(reply),
            outcome => outcome,
        };
        let reply = outcome.unwrap_or_else(|error| refusal(&error));
        if let Some(span) = span {
            span.end_with_status(reply.status().as_u16());
        }
        reply
    }

    async fn receive(&self, request: Request<Incoming>) -> Result<Received<'_>, Box<Reply>> {
        let (head, mut incoming) = request.into_parts();
        let received = match self.router.find(&head.method, head.uri.path()) {
            Ok(found) => self.admit(found, &head, &mut incoming).await.map_err(|error| refusal(&error).into()),
            Err(reply) => Err(reply),
        };
        if received.is_err() {
            body::discard_refused(&head, &mut incoming).await;
        }
        received
    }

    /// Nothing of the body is read before the caller is known to be allowed.
    async fn admit<'a>(&self, found: Found<'a>, head: &Parts, incoming: &mut Incoming) -> Result<Received<'a>> {
        let Found { route, parameters } = found;
        let services = &self.services;
        guard::check_host(&services.config, &head.headers)?;
        let caller = guard::identify(services, route.access, &head.headers).await?;
        let body = match route.body {
            Some(declared) => body::receive(services, declared.kind, incoming).await?,
            None => {
                body::ignore(incoming).await;
                Body::default()
            }
        };
        let query = head.uri.query().unwrap_or_default().to_owned();
        let parent = if route.is_traced { traceparent(head) } else { None };
        let tracer = services.tracer.as_ref().filter(|_| route.is_traced);
        let span = tracer.map(|tracer| tracer.request(route.method.as_str(), route.path, parent));
        let traceparent = span.as_ref().and_then(Span::traceparent).or(parent).map(|place| place.to_string().into());
        let call = Call { services: services.clone(), caller, traceparent, parameters, query, body };
        Ok(Received { route, call, span })
    }

    /// A listing's size is known only once it has been made. If there is no room to hold it while it is sent, it is
    /// dropped.
    fn count_listing(&self, reply: Reply) -> Result<Reply> {
        let bytes = reply.body().len();
        if bytes <= UNCOUNTED_BYTES {
            return Ok(reply);
        }
        Ok(holding(reply, Some(self.services.engine.memory().try_reserve(Purpose::Listings, bytes)?)))
    }
}

/// The standard has a header that is not valid ignored.
fn traceparent(head: &Parts) -> Option<Traceparent> {
    head.headers.get("traceparent")?.to_str().ok()?.parse().ok()
}
