use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use freshq_protocol::ErrorReply;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Method, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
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
}

impl Client {
    /// `urls` is one broker's address, or several with commas between. When one fails, the next is used.
    pub fn new(urls: &str) -> Result<Self> {
        let parse = |url: &str| {
            let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.ok_or_else(|| Error::Invalid("a broker's URL looks like http://127.0.0.1:6632".to_owned()))
        };
        let http = reqwest::Client::builder()
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_CONNECTION_KEPT);
        let urls = urls.split(',').map(parse).collect::<Result<_>>()?;
        Ok(Self { http: http.build()?, headers: HeaderMap::new(), urls, current: Arc::default() })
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
            timeout: Duration::from_secs(30),
            is_repeatable: true,
        }
    }
}

impl Request<'_> {
    pub(crate) fn query(self, query: &impl Serialize) -> Self {
        Self { query: serde_urlencoded::to_string(query).expect("queries are flat"), ..self }
    }

    pub(crate) fn json(self, body: &impl Serialize) -> Self {
        Self { body: serde_json::to_vec(body).expect("bodies have string keys").into(), ..self }
    }

    pub(crate) fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// If its outcome is unknown, it is not sent to another broker.
    pub(crate) fn once(self) -> Self {
        Self { is_repeatable: false, ..self }
    }

    /// Tries each broker once. An empty reply is read as `null`.
    pub(crate) async fn send<T: DeserializeOwned>(self) -> Result<T> {
        let Client { urls, current, .. } = self.client;
        let (first, mut unknown) = (current.load(Relaxed), None);
        for index in first..first + urls.len() {
            let error = match self.send_to(&urls[index % urls.len()]).await {
                Ok(reply) => return Ok(reply),
                Err(error @ (Error::Unreachable(_) | Error::Unknown(_))) => error,
                Err(refusal) => return Err(unknown.unwrap_or(refusal)),
            };
            current.store((index + 1) % urls.len(), Relaxed);
            let is_unknown = matches!(error, Error::Unknown(_));
            if index + 1 == first + urls.len() || (is_unknown && !self.is_repeatable) {
                return Err(unknown.unwrap_or(error));
            }
            unknown = unknown.or(is_unknown.then_some(error));
        }
        unreachable!("a client has at least one URL")
    }

    async fn send_to<T: DeserializeOwned>(&self, base: &Url) -> Result<T> {
        let mut url = base.clone();
        url.path_segments_mut().expect("it is an HTTP URL").pop_if_empty().extend(["api", "v1"]).extend(&self.path);
        url.set_query(Some(self.query.as_str()).filter(|query| !query.is_empty()));
        let request = self.client.http.request(self.method.clone(), url).headers(self.client.headers.clone());
        let response = request.body(self.body.clone()).timeout(self.timeout).send().await?;
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let (status, body) = (response.status(), response.bytes().await?);
        if status.is_success() {
            let reply = serde_json::from_slice(if body.is_empty() { b"null" } else { &body });
            return reply.map_err(|error| Error::Unknown(format!("the reply is not freshq's: {error}")));
        }
        let plain = |_| ErrorReply { error: status.to_string(), code: String::new() };
        let ErrorReply { error: message, code } = serde_json::from_slice(&body).unwrap_or_else(plain);
        let retry_after = retry_after.map(|seconds: u16| Duration::from_secs(seconds.into()));
        Err(match status.is_server_error() {
            true => Error::Unknown(message),
            false => Error::Refused { status: status.as_u16(), code, message, retry_after },
        })
    }
}
