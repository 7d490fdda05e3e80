use std::time::Duration;

use freshq_client::Client;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderName};
use serde_json::{Value, json};

/// Plain HTTP, as a client that knows nothing of freshq would speak it.
#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) url: String,
    http: reqwest::Client,
    headers: HeaderMap,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl Reply {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert!(self.status < 300, "{} {}", self.status, self.text);
        self.json()
    }
}

pub(crate) fn encode(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

pub(crate) fn payloads(messages: &[Value]) -> Value {
    messages.iter().map(|message| message["data"].clone()).collect()
}

impl Api {
    pub(crate) fn port(&self) -> u16 {
        self.url.rsplit(':').next().unwrap().parse().unwrap()
    }

    pub(crate) fn new(url: String) -> Self {
        let http = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(120)).build().unwrap();
        Self { url, http, headers: HeaderMap::new() }
    }

    pub(crate) fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.insert(HeaderName::from_static(name), value.parse().unwrap());
        api
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(&self.url).unwrap()
    }

    /// A path that does not start with a slash is under `/api/v1`.
    pub(crate) async fn try_call(&self, method: &str, path: &str, body: impl ToString) -> reqwest::Result<Reply> {
        let url = format!("{}{}{path}", self.url, if path.starts_with('/') { "" } else { "/api/v1/" });
        let request =
            self.http.request(method.parse().unwrap(), url).headers(self.headers.clone()).body(body.to_string());
        let response = request.send().await?;
        Ok(Reply {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await?,
        })
    }

    pub(crate) async fn call(&self, method: &str, path: &str, body: impl ToString) -> Reply {
        self.try_call(method, path, body).await.unwrap()
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        self.call("GET", path, "").await.ok()
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Value {
        self.call("POST", path, body).await.ok()
    }

    pub(crate) async fn configure(&self, queue: &str, options: Value) {
        self.post("configure", json!({"queue": queue, "options": options})).await;
    }

    /// Makes an unordered queue.
    pub(crate) async fn unordered(&self, queue: &str, mut options: Value) {
        options["ordered"] = false.into();
        self.configure(queue, options).await;
    }

    /// Waits until the first group of all has nothing left.
    pub(crate) async fn drained(&self) {
        super::eventually("the queue is drained", async || self.get("lag").await[0]["depth"] == 0).await;
    }

    pub(crate) async fn promise(&self, queue: &str, group: &str, promise: Value) {
        self.call("PUT", &format!("promises/{queue}/{group}"), promise).await.ok();
    }

    pub(crate) async fn try_push(
        &self,
        queue: &str,
        partition: &str,
        payloads: impl IntoIterator<Item: Into<Value>>,
    ) -> Reply {
        let item = |payload: Value| json!({"queue": queue, "partition": partition, "payload": payload});
        self.call("POST", "push", json!({"items": Value::from_iter(payloads.into_iter().map(|one| item(one.into())))}))
            .await
    }

    pub(crate) async fn push(&self, queue: &str, partition: &str, payloads: impl IntoIterator<Item: Into<Value>>) {
        self.try_push(queue, partition, payloads).await.ok();
    }

    /// Pushes `id` as both id and payload, and returns its status.
    pub(crate) async fn push_id(&self, queue: &str, id: &str) -> Value {
        self.post("push", json!({"items": [{"queue": queue, "transactionId": id, "payload": id}]})).await[0]["status"]
            .take()
    }

    /// Pops for group `g`, which begins at the oldest message.
    pub(crate) async fn pop(&self, queue: &str, query: &str) -> Vec<Value> {
        self.pop_as("g", queue, query).await
    }

    pub(crate) async fn pop_as(&self, group: &str, queue: &str, query: &str) -> Vec<Value> {
        self.messages(&format!(
            "pop/queue/{}?consumerGroup={}&subscriptionMode=all&{query}",
            encode(queue),
            encode(group)
        ))
        .await
    }

    pub(crate) async fn messages(&self, path: &str) -> Vec<Value> {
        self.get(path).await["messages"].as_array().cloned().unwrap_or_default()
    }

    /// Names the lease and no group.
    pub(crate) async fn ack(&self, messages: &[Value], status: &str) -> Value {
        let ack = |m: &Value| json!({"transactionId": m["transactionId"], "partitionId": m["partitionId"], "leaseId": m["leaseId"], "status": status});
        self.post("ack/batch", json!({"acknowledgments": Value::from_iter(messages.iter().map(ack))})).await
    }

    /// Takes all that a group has, with `autoAck`.
    pub(crate) async fn drain(&self, group: &str, queue: &str) -> Vec<Value> {
        let mut all = Vec::new();
        loop {
            let messages = self.pop_as(group, queue, "batch=10000&partitions=0&autoAck=true").await;
            if messages.is_empty() {
                return all;
            }
            all.extend(messages);
        }
    }

    /// The value of the first series whose line starts like this, or NaN.
    pub(crate) async fn metric(&self, series: &str) -> f64 {
        let page = self.call("GET", "/metrics", "").await.text;
        page.lines()
            .find(|line| line.starts_with(series))
            .map_or(f64::NAN, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
    }

    pub(crate) async fn parked(&self, pops: u32) {
        super::eventually("pops are parked", async || self.metric("freshq_parked_pops").await == f64::from(pops)).await;
    }
}
