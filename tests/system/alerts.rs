//! The webhook, and the receivers that people point it at.

use std::process::Command;
use std::sync::Arc;

use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{Api, Broker, Postgres, Process, encode, eventually, file, free_port, run, serve, start_with};

#[derive(Clone)]
struct Request {
    method: Method,
    path: String,
    body: Value,
}

struct Receiver {
    url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Receiver {
    async fn start(answer: fn(&Request) -> Response) -> Self {
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let shared = requests.clone();
        let receive = async move |method: Method, uri: Uri, body: String| {
            let request = Request { method, path: uri.path().to_owned(), body: body.parse().unwrap_or_default() };
            shared.lock().push(request.clone());
            answer(&request)
        };
        Self { url: serve(axum::Router::new().fallback(receive)).await, requests }
    }

    /// Waits until it has had so many requests that fit.
    async fn gets(&self, count: usize, fits: impl Fn(&Request) -> bool) {
        eventually("it is alerted", async || self.requests.lock().iter().filter(|one| fits(one)).count() >= count)
            .await;
    }
}

/// Its queue has the same name.
async fn break_promise(broker: &Api, group: &str) {
    broker.promise(&encode(group), &encode(group), json!({"maxLagSeconds": 0.5})).await;
    broker.push(group, "p", [1]).await;
}

#[tokio::test]
async fn an_alert_that_is_refused_or_fails_holds_back_no_other_group() {
    let receiver = Receiver::start(|request| match request.body["group"].as_str() {
        Some("refused") if request.body["state"] != "kept" => StatusCode::BAD_REQUEST.into_response(),
        Some("failing") => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        _ => StatusCode::NO_CONTENT.into_response(),
    })
    .await;
    let (_postgres, broker) = start_with(&format!("alert_webhook = '{}/secret'", receiver.url)).await;
    for group in ["failing", "refused", "accepted"] {
        break_promise(&broker, group).await;
        receiver.gets(1, |request| request.body["group"] == group).await;
    }
    broker.drain("failing", "failing").await;
    broker.drain("refused", "refused").await;
    receiver.gets(1, |request| request.body["group"] == "refused" && request.body["state"] == "kept").await;

    let requests = receiver.requests.lock();
    let mut of_failing = requests.iter().filter(|request| request.body["group"] == "failing");
    assert!(of_failing.all(|request| request.body["previousState"] == "kept"), "a later alert has overtaken");
    let log = broker.process.output();
    assert!(log.contains("an alert is dropped") && !log.contains("secret"), "{log}");
}

#[tokio::test]
async fn a_redirect_is_followed_only_if_it_keeps_the_alert() {
    let receiver = Receiver::start(|request| match (request.path.as_str(), request.body["group"].as_str()) {
        ("/", Some("moved")) => (StatusCode::TEMPORARY_REDIRECT, [("location", "/new")]).into_response(),
        ("/", _) => (StatusCode::FOUND, [("location", "/login")]).into_response(),
        _ => StatusCode::OK.into_response(),
    })
    .await;
    let (_postgres, broker) = start_with(&format!("alert_webhook = '{}'", receiver.url)).await;
    break_promise(&broker, "moved").await;
    break_promise(&broker, "found").await;
    receiver.gets(1, |request| request.path == "/new" && request.body["group"] == "moved").await;
    receiver.gets(2, |request| request.body["group"] == "found" && request.body["previousState"] == "kept").await;
    assert!(receiver.requests.lock().iter().all(|request| request.method == Method::POST));
}

#[tokio::test]
async fn slack_gets_text_on_a_machine_without_certificate_authorities() {
    // As Slack's documentation of incoming webhooks has it.
    let slack = Receiver::start(|request| match request.body["text"].as_str() {
        Some(_) => "ok".into_response(),
        None => (StatusCode::BAD_REQUEST, "no_text").into_response(),
    })
    .await;
    let postgres = Postgres::start("");
    let bare = [("SSL_CERT_FILE", "/dev/null"), ("SSL_CERT_DIR", "/nonexistent"), ("FRESHQ_ALERT_FORMAT", "slack")];
    let broker = Broker::start_in(&bare, &postgres.url(), &format!("alert_webhook = '{}'", slack.url)).await;
    run(broker.cli(&["queues"]).envs(bare));
    break_promise(&broker, "<!channel>").await;
    slack.gets(1, |request| request.body["text"].as_str().unwrap().contains("is broken")).await;
    let text = slack.requests.lock().last().unwrap().body["text"].to_string();
    assert!(text.contains("&lt;!channel&gt;") && text.contains("freshq work") && !text.contains('<'), "{text}");
}

#[tokio::test]
#[ignore = "needs prometheus-alertmanager"]
async fn alertmanager_holds_an_alert_for_as_long_as_the_promise_is_broken() {
    let address = format!("127.0.0.1:{}", free_port());
    let alertmanager = Api::new(format!("http://{address}"));
    let config = file("route: {receiver: nobody}\nreceivers: [{name: nobody}]");
    let storage = tempfile::tempdir().unwrap();
    let mut command = Command::new("prometheus-alertmanager");
    command.args(["--web.listen-address", &address, "--cluster.listen-address=", "--config.file"]).arg(config.path());
    command.arg("--storage.path").arg(storage.path());
    let holds = async |labels: Value| {
        let held = async || {
            let alerts = alertmanager.try_call("GET", "/api/v2/alerts", "").await.ok()?.json();
            Some(Value::from_iter(alerts.as_array()?.iter().map(|alert| alert["labels"].clone())))
        };
        eventually(&format!("it holds {labels}"), async || held().await.as_ref() == Some(&labels)).await;
    };
    let running = Process::start(&mut command);
    let webhook = format!("alert_webhook = '{}/api/v2/alerts'\nalert_format = 'alertmanager'", alertmanager.url);
    let (postgres, broker) = start_with(&webhook).await;
    let name = "a \"name\" é";
    break_promise(&broker, name).await;
    let broken = json!([{"alertname": "FreshqPromiseBroken", "severity": "critical", "queue": name, "group": name}]);
    holds(broken.clone()).await;
    eventually("all are sent", async || postgres.sql("select count(*) from freshq.alerts").await == "0").await;

    drop(running);
    let _restarted = Process::start(&mut command);
    holds(broken).await;
    broker.drain(name, name).await;
    holds(json!([])).await;
}
