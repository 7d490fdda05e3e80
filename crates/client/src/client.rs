use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use freshq_protocol::{ErrorReply, OUTAGE_HEADER, Traceparent};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Certificate, ClientBuilder, Method, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use uuid::Uuid;

use crate::error::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const USUAL_TIMEOUT: Duration = Duration::from_secs(30);
/// Below the time after which a broker closes an idle connection.
const IDLE_CONNECTION_KEPT: Duration = Duration::from_secs(30);

/// A handle to the brokers of one database. Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    headers: HeaderMap,
    urls: Arc<[Url]>,
    /// The broker that is tried first.
    current: Arc<AtomicUsize>,
}

/// A request to a path under `/api/v1`.
pub(crate) struct Request<'a> {
    client: &'a Client,
    method: Method,
    path: Vec<&'a str>,
    query: String,
    body: Bytes,
    timeout: Duration,
    is_repeatable: bool,
    traceparent: Option<Traceparent>,
}

pub(crate) struct Reply<T> {
    pub(crate) body: T,
    /// When its head arrived. A large body can take much longer.
    pub(crate) began_at: Instant,
}

impl Client {
    /// `urls` is one broker's address, or several with commas between. When one fails, the next is used.
    pub fn new(urls: &str) -> Result<Self> {
        let parse = |url: &str| {
            let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.ok_or_else(|| Error::Invalid("a broker's URL looks like http://127.0.0.1:6632".to_owned()))
        };
        let urls = urls.split(',').map(parse).collect::<Result<_>>()?;
        // A machine may have no certificate authorities, and plain HTTP or a private authority must work there too.
        let http = http_settings().build().or_else(|_| http_settings().tls_certs_only([]).build())?;
        Ok(Self { http, headers: HeaderMap::new(), urls, current: Arc::default() })
    }

    /// Trusts the certificate authorities in this PEM text, in place of the system's.
    pub fn with_ca_certificates(self, pem: &[u8]) -> Result<Self> {
        let invalid = || Error::Invalid("it holds no certificate in PEM".to_owned());
        let authorities = Certificate::from_pem_bundle(pem).ok().filter(|all| !all.is_empty()).ok_or_else(invalid)?;
        Ok(Self { http: http_settings().tls_certs_only(authorities).build().map_err(|_| invalid())?, ..self })
    }

    pub fn with_token(mut self, token: &str) -> Result<Self> {
        let value = HeaderValue::try_from(format!("Bearer {}", token.trim()));
        let mut value = value.map_err(|_| Error::Invalid("the token holds characters that no token has".to_owned()))?;
        value.set_sensitive(true);
        self.headers.insert(AUTHORIZATION, value);
        Ok(self)
    }

    /// For a broker with tenants and without authentication. A token names its own tenant.
    pub fn with_tenant(mut self, tenant: Uuid) -> Self {
        self.headers.insert("x-queen-tenant", tenant.to_string().try_into().expect("a UUID is plain text"));
        self
    }

    pub(crate) fn request<'a>(&'a self, method: Method, path: &[&'a str]) -> Request<'a> {
        Request {
            client: self,
            method,
            path: path.to_vec(),
            query: String::new(),
            body: Bytes::new(),
            timeout: USUAL_TIMEOUT,
            is_repeatable: true,
            traceparent: None,
        }
    }
}

impl Request<'_> {
    /// Adds to the query.
    pub(crate) fn query(mut self, query: &impl Serialize) -> Self {
        let more = serde_urlencoded::to_string(query).expect("queries are flat");
        if !self.query.is_empty() && !more.is_empty() {
            self.query.push('&');
        }
        self.query += &more;
        self
    }

    pub(crate) fn json(self, body: &impl Serialize) -> Self {
        Self { body: serde_json::to_vec(body).expect("bodies have string keys").into(), ..self }
    }

    pub(crate) fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn traceparent(self, traceparent: Option<Traceparent>) -> Self {
        Self { traceparent, ..self }
    }

    /// If its outcome is unknown, it is not sent to another broker.
    pub(crate) fn once(self) -> Self {
        Self { is_repeatable: false, ..self }
    }

    pub(crate) async fn send<T: DeserializeOwned>(self) -> Result<T> {
        Ok(self.send_timed().await?.body)
    }

    /// Tries each broker once. An empty reply is read as `null`.
    pub(crate) async fn send_timed<T: DeserializeOwned>(self) -> Result<Reply<T>> {
        let Client { urls, current, .. } = self.client;
        let mut index = current.load(Relaxed);
        let mut untried = urls.len();
        // Once a try may have taken effect, a later broker's error must not say that the request did not.
        let mut first_unknown = None;
        loop {
            let error = match self.send_to(&urls[index]).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let is_unknown = matches!(error, Error::Unknown(_));
            let has_broker_failed = is_unknown || matches!(error, Error::Unreachable(_));
            if has_broker_failed {
                index = (index + 1) % urls.len();
                current.store(index, Relaxed);
                untried -= 1;
            }
            let may_try_next = has_broker_failed && untried > 0 && (self.is_repeatable || !is_unknown);
            if !may_try_next {
                return Err(first_unknown.unwrap_or(error));
            }
            if is_unknown {
                first_unknown.get_or_insert(error);
            }
        }
    }

    async fn send_to<T: DeserializeOwned>(&self, base: &Url) -> Result<Reply<T>> {
        let mut request = self.client.http.request(self.method.clone(), self.url_at(base));
        if let Some(traceparent) = self.traceparent {
            request = request.header("traceparent", traceparent.to_string());
        }
        let request = request.headers(self.client.headers.clone()).body(self.body.clone()).timeout(self.timeout);
        let response = request.send().await?;
        let began_at = Instant::now();
        if response.headers().contains_key(OUTAGE_HEADER) {
            return Err(Error::Unknown("the database is not available".to_owned()));
        }
        let status = response.status();
        let retry_after = retry_after(response.headers());
        let body = response.bytes().await?;
        if !status.is_success() {
            return Err(error_of(status, retry_after, &body));
        }
        match serde_json::from_slice(if body.is_empty() { b"null" } else { &body }) {
            Ok(body) => Ok(Reply { body, began_at }),
            Err(error) => Err(Error::Unknown(format!("the reply is not freshq's: {error}"))),
        }
    }

    fn url_at(&self, base: &Url) -> Url {
        let mut url = base.clone();
        url.path_segments_mut().expect("it is an HTTP URL").pop_if_empty().extend(["api", "v1"]).extend(&self.path);
        url.set_query(Some(self.query.as_str()).filter(|query| !query.is_empty()));
        url
    }
}

fn http_settings() -> ClientBuilder {
    reqwest::Client::builder().no_proxy().connect_timeout(CONNECT_TIMEOUT).pool_idle_timeout(IDLE_CONNECTION_KEPT)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds: u16 = headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.into()))
}

#[derive(Deserialize)]
struct Refusal {
    #[serde(flatten)]
    reply: ErrorReply,
    /// The routes of timers have the text here, and the code as their `error`.
    detail: Option<String>,
}

fn error_of(status: StatusCode, retry_after: Option<Duration>, body: &[u8]) -> Error {
    // A proxy in between answers in a format of its own.
    let plain = |_| Refusal { reply: ErrorReply { error: status.to_string(), code: String::new() }, detail: None };
    let ErrorReply { error: message, code } = match serde_json::from_slice(body).unwrap_or_else(plain) {
        Refusal { reply, detail: Some(detail) } => ErrorReply { error: detail, code: reply.error },
        Refusal { reply, detail: None } => reply,
    };
    if status.is_server_error() {
        Error::Unknown(message)
    } else {
        Error::Refused { status: status.as_u16(), code, message, retry_after }
    }
}
