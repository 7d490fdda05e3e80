//! The broker's own refusals, in SQS's form.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Sqs, bodies, call, code};
use crate::auth::{SECRET, token};
use crate::support::{eventually, file, freshq, refused, start, start_with};

#[tokio::test]
async fn a_foreign_page_is_refused() {
    let (_postgres, broker) = start().await;
    for (name, value) in [("origin", "http://evil.example"), ("sec-fetch-site", "cross-site"), ("host", "evil.example")]
    {
        let reply = call(&broker.with_header(name, value), "CreateQueue", json!({"QueueName": "q"})).await;
        assert_eq!((reply.status, code(&reply)), (403, "AccessDenied"), "{name}");
    }
    assert_eq!(call(&broker, "ListQueues", json!({})).await.ok(), json!({}));
}

#[tokio::test]
async fn with_authentication_a_request_needs_a_signature_or_a_token() {
    let (_postgres, broker) = start_with(&format!("[auth]\nsecret = '{SECRET}'")).await;
    let list = async |authorization: &str| {
        call(&broker.with_header("authorization", authorization), "ListQueues", json!({})).await
    };
    assert_eq!(code(&call(&broker, "ListQueues", json!({})).await), "AccessDenied");
    assert_eq!(code(&list("Bearer junk").await), "AccessDenied");
    assert_eq!(code(&list("AWS4-HMAC-SHA256 junk").await), "SignatureDoesNotMatch");
    assert_eq!(code(&list(&format!("Bearer {}", token(&["--role", "read-only"]))).await), "OK");

    // A key travels in the clear, so it is no token.
    let printed = token(&["--sqs", "--role", "admin", "--expires-in", "1s"]);
    let key = printed.lines().next().unwrap().strip_prefix("AWS_ACCESS_KEY_ID=").unwrap();
    assert_eq!(code(&list(&format!("Bearer {key}")).await), "AccessDenied");
    let signed =
        format!("AWS4-HMAC-SHA256 Credential={key}/20260102/x/sqs/aws4_request, SignedHeaders=host, Signature=0");
    eventually("it has expired", async || list(&signed).await.text.contains("the access key has expired")).await;
}

#[test]
fn beside_a_public_key_access_keys_need_a_secret_of_their_own() {
    let auth = "[auth]\njwks_url = 'http://127.0.0.1:1/keys'\n";
    let mint = |config: &tempfile::NamedTempFile| {
        let mut command = freshq(&["token", "--sqs", "--role", "admin", "--config"]);
        command.arg(config.path());
        command
    };
    assert!(refused(&mut mint(&file(auth))).contains("auth.access_key_secret"));
    assert!(mint(&file(format!("{auth}access_key_secret = '{SECRET}'"))).output().unwrap().status.success());
}

#[tokio::test]
async fn a_rate_limit_throttles_a_send_whole() {
    let (_postgres, broker) =
        start_with("[[limits]]\nrefill_per_second = 0.01\nmax_tokens = 3\nmax_wait = '10ms'").await;
    let queue = Sqs::create(&broker, "q", json!({})).await;
    let entries =
        json!({"Entries": [{"Id": "1", "MessageBody": "a"}, {"Id": "2", "MessageBody": "b", "DelaySeconds": 900}]});
    queue.call("SendMessageBatch", entries.clone()).await.ok();
    let reply = queue.call("SendMessageBatch", entries).await;
    assert_eq!((reply.status, &reply.json()["__type"]), (403, &json!("com.amazonaws.sqs#RequestThrottled")));
    assert_eq!(queue.counts().await, [1, 0, 1]);
}

#[tokio::test]
async fn a_receive_that_may_not_park_waits_out_its_time() {
    let (_postgres, broker) = start_with("[http]\nmax_parked_pops = 1").await;
    let queue = Sqs::create(&broker, "q", json!({})).await;
    let second = async {
        broker.parked(1).await;
        let began = Instant::now();
        assert_eq!(queue.receive(json!({"WaitTimeSeconds": 1})).await, [] as [Value; 0]);
        assert!(began.elapsed() >= Duration::from_secs(1));
        queue.send("x", json!({})).await;
    };
    assert_eq!(bodies(&tokio::join!(queue.receive_soon(), second).0), ["x"]);
}

#[tokio::test]
async fn in_an_outage_a_receive_comes_back_empty_and_the_rest_is_unavailable() {
    let (postgres, broker) = start().await;
    let queue = Sqs::create(&broker, "q", json!({"ReceiveMessageWaitTimeSeconds": "1"})).await;
    queue.send("kept", json!({})).await;
    postgres.crash();
    let sent = queue.call("SendMessage", json!({"MessageBody": "x"})).await;
    assert_eq!(
        (sent.status, &sent.headers["x-amzn-query-error"]),
        (503, &"ServiceUnavailable;Receiver".parse().unwrap())
    );
    let began = Instant::now();
    assert_eq!(queue.receive_now().await, [] as [Value; 0]);
    assert!(began.elapsed() >= Duration::from_secs(1));

    postgres.control(&["start"]);
    assert_eq!(bodies(&queue.receive_soon().await), ["kept"]);
}

#[tokio::test]
async fn sqs_is_refused_while_release_1_runs() {
    let (postgres, broker) = start().await;
    broker.push("q.fifo", "p", [1]).await;
    postgres.sql("insert into freshq.journal (report, at) values ('{}', now() + interval '1 h')").await;
    let queue = Sqs::on(&broker, "q.fifo");
    let fields = json!({"QueueName": "new", "MessageBody": "x", "Tags": {"a": "b"}});
    for action in ["CreateQueue", "SendMessage", "ReceiveMessage", "TagQueue"] {
        let reply = queue.call(action, fields.clone()).await;
        assert!(reply.status == 400 && reply.text.contains("until every broker has been upgraded"), "{reply:?}");
    }
    postgres.sql("delete from freshq.journal where schema_version is null and report is not null").await;
    assert_eq!(bodies(&queue.receive_now().await), ["1"]);
}
