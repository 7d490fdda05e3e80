//! A trace goes from a push to its consumer, whether or not spans are exported.

use std::process::{Command, Stdio};
use std::sync::Arc;

use freshq_client::{Outgoing, Traceparent};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Broker, Postgres, Process, eventually, file, free_port, run, serve, start};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PRODUCERS_SPAN: &str = "b7ad6b7169203331";

fn traceparent(span: &str) -> String {
    format!("00-{TRACE}-{span}-01")
}

fn worker(broker: &Broker, flags: &[&str], script: &str) -> Command {
    let mut command = broker.cli(&["work", "q", "--group", "workers", "--from-start"]);
    command.args(flags).args(["--", "sh", "-c", script]);
    command
}

#[tokio::test]
async fn a_traceparent_comes_back_as_it_was_pushed() {
    let (_postgres, broker) = start().await;
    let sent = traceparent(PRODUCERS_SPAN);
    let traced = broker.with_header("traceparent", &sent);
    traced.push("q", "Default", [1]).await;
    traced.post("transaction", json!({"operations": [{"type": "push", "queue": "q", "payload": 2}]})).await;
    run(broker.cli(&["push", "q"]).arg(file("3").path()).env("TRACEPARENT", &sent));
    let message = Outgoing::raw("4").unwrap().traceparent(sent.parse().unwrap());
    broker.client().producer("q").send(message).await.into_result().unwrap();
    traced.post("push", json!({"items": [{"queue": "q", "payload": 5, "delayMs": 1}]})).await;
    eventually("the timer has fired", async || broker.get("resources/queues/q").await["totals"]["total"] == 5).await;
    traced.post("push", json!({"items": [{"queue": "q", "payload": 6, "traceId": "its own"}]})).await;
    broker.with_header("traceparent", "00-broken").push("q", "Default", [7]).await;

    let messages = broker.client().pop("q", &Default::default()).await.unwrap();
    assert!(messages[..5].iter().all(|message| message.traceparent() == sent.parse::<Traceparent>().ok()));
    assert_eq!([messages[5].trace_id.as_deref(), messages[6].trace_id.as_deref()], [Some("its own"), None]);

    let once =
        Process::start(worker(&broker, &[], r#"echo "$(cat) has ${TRACEPARENT-none}""#).env("TRACEPARENT", &sent));
    once.has_printed("7 has none").await;
    assert!(once.output().contains(&format!("1 has {sent}")) && once.output().contains("6 has none"));
    drop(once);
    traced.push("q", "another", [8]).await;
    let script = r#"while read -r line; do echo "$line" >&2; echo '{"status": "completed"}'; done"#;
    let persistent = Process::start(&mut worker(&broker, &["--persistent"], script));
    persistent.has_printed(&format!(r#""traceparent":"{sent}""#)).await;
}

#[tokio::test]
async fn the_spans_of_broker_and_worker_join_the_producers_trace() {
    let spans = Arc::<Mutex<Vec<Value>>>::default();
    let shared = spans.clone();
    let collect = async move |axum::Json(export): axum::Json<Value>| {
        shared.lock().extend(export["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone());
        "{}"
    };
    let collector = serve(axum::Router::new().route("/v1/traces", axum::routing::post(collect))).await;
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_SDK_DISABLED", ""),
        ("SSL_CERT_FILE", "/dev/null"),
        ("SSL_CERT_DIR", "/nonexistent"),
    ];
    let postgres = Postgres::start("");
    let mut broker = Broker::start_in(&variables, &postgres.url(), "").await;
    let unsampled = traceparent(PRODUCERS_SPAN).replace("-01", "-00");
    broker.with_header("traceparent", &unsampled).push("unsampled", "p", [1]).await;
    assert_eq!(broker.pop("unsampled", "").await[0]["traceId"], unsampled);
    broker.with_header("traceparent", &traceparent(PRODUCERS_SPAN)).push("q", "p", [1]).await;
    let mut worker = Process::start(worker(&broker, &[], r#"echo "within $TRACEPARENT.""#).envs(variables));
    worker.has_printed("within").await;
    worker.stop(Signal::TERM).await;
    run(broker.cli(&["push", "other"]).arg(file("1").path()).env("TRACEPARENT", traceparent(PRODUCERS_SPAN)));
    broker.process.stop(Signal::TERM).await;

    let spans = spans.lock();
    assert!(spans.len() == 4 && spans.iter().all(|span| span["traceId"] == TRACE), "{spans:?}");
    let [push, wait, process] = ["POST /api/v1/push", "wait q", "process q"]
        .map(|name| spans.iter().find(|span| span["name"] == name).unwrap());
    assert_eq!(push["parentSpanId"], PRODUCERS_SPAN);
    assert_eq!([&wait["parentSpanId"], &process["parentSpanId"]], [&push["spanId"]; 2]);
    assert!(worker.output().contains(&traceparent(process["spanId"].as_str().unwrap())));
}

#[tokio::test]
async fn a_broker_serves_without_spans_if_they_are_off_or_cannot_be_had() {
    let postgres = Postgres::start("");
    let endpoint = format!("http://127.0.0.1:{}", free_port());
    for (setting, is_named) in [
        (("OTEL_SDK_DISABLED", "true"), false),
        (("OTEL_TRACES_EXPORTER", "none"), false),
        (("OTEL_TRACES_EXPORTER", "zipkin"), true),
    ] {
        let broker =
            Broker::start_in(&[("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint), setting], &postgres.url(), "").await;
        broker.push("q", "p", [1]).await;
        assert_eq!(broker.pop("q", "autoAck=true").await[0]["traceId"], Value::Null);
        assert_eq!(broker.process.output().contains(setting.0), is_named);
    }
}

/// otel-tui is OpenTelemetry's own collector, with a screen in place of its exporters.
#[tokio::test]
#[ignore = "needs otel-tui"]
async fn the_collector_takes_spans_in_each_protocol() {
    let [http, grpc] = [free_port(), free_port()];
    let collector = format!("otel-tui --host 127.0.0.1 --http {http} --grpc {grpc} --disable-internal-metrics");
    let mut in_terminal = Command::new("script");
    in_terminal.args(["-qfc", &format!("stty cols 250 rows 50; exec {collector}"), "/dev/null"]);
    let screen = Process::start(in_terminal.env("TERM", "xterm").stdin(Stdio::piped()));
    for port in [http, grpc] {
        eventually("it listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
    }
    let postgres = Postgres::start("");
    for (protocol, port, service) in
        [("http/protobuf", http, "XXXX"), ("http/json", http, "YYYY"), ("grpc", grpc, "ZZZZ")]
    {
        let variables = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*format!("http://127.0.0.1:{port}")),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
            ("OTEL_SERVICE_NAME", service),
            ("OTEL_BSP_SCHEDULE_DELAY", "50"),
        ];
        let broker = Broker::start_in(&variables, &postgres.url(), "").await;
        broker.push("q", "p", [1]).await;
        screen.has_printed(service).await;
    }
}
