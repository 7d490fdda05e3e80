use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{freshq, refused, start, start_with};

#[tokio::test]
async fn a_bad_request_is_a_400_that_names_its_field() {
    let (_postgres, broker) = start().await;
    let push = |item: &str| format!(r#"{{"items":[{{"queue":"q","payload":0}},{item}]}}"#);
    let deep = format!(r#"{{"queue":"q","payload":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let many = format!(r#"{{"items":[{}0]}}"#, r#"{"queue":"q","payload":0},"#.repeat(100_001));
    for (line, body, named) in [
        ("POST push", "{".to_owned(), "the body"),
        ("POST push", "{}".to_owned(), "items"),
        ("POST push", push(r#"{"queue":"q"}"#), "payload"),
        ("POST push", push(r#"{"queue":7,"payload":0}"#), "items[1].queue"),
        ("POST push", push(r#"{"queue":"","payload":0}"#), "items[1].queue"),
        ("POST push", push(r#"{"queue":"q","partition":"a\nb","payload":0}"#), "items[1].partition"),
        ("POST push", push(&deep), "128 levels"),
        ("POST push", many, "100000 items"),
        ("GET pop/queue/q?batch=many", String::new(), "batch"),
        ("GET pop/queue/q?batch=10001", String::new(), "10000"),
        ("GET pop/queue/q?timeout=soon", String::new(), "the time to wait"),
        ("GET pop/queue/q?subscriptionMode=al", String::new(), "subscriptionMode"),
        ("GET pop/queue/q?subscriptionFrom=soon", String::new(), "subscriptionFrom"),
        ("GET pop/queue/q?consumerGroup=", String::new(), "consumerGroup"),
        ("GET pop/queue/q?conflation=true", String::new(), "not supported"),
        ("GET pop/queue/%00", String::new(), "queue"),
        ("GET pop/queue/%ff", String::new(), "UTF-8"),
        ("GET dlq?queue=%00", String::new(), "queue"),
        ("GET dlq?from=yesterday", String::new(), "from"),
        ("GET messages?limit=0", String::new(), "limit"),
        ("POST ack", r#"{"transactionId":"t","partitionId":"7"}"#.to_owned(), "partitionId"),
        ("POST ack", r#"{"transactionId":"t","partitionId":"7","status":"done"}"#.to_owned(), "status"),
        ("POST transaction", r#"{"operations":[],"kv":[{}]}"#.to_owned(), "not supported"),
        ("POST transaction", r#"{"operations":[{}]}"#.to_owned(), "operations[0].type"),
        ("POST configure", r#"{"queue":"q","options":{"ttl":60}}"#.to_owned(), "ttl"),
        ("POST configure", r#"{"queue":"q","encryptionEnabled":true}"#.to_owned(), "encryptionEnabled"),
        ("PUT promises/q/g", r#"{"maxLagSeconds":"5s"}"#.to_owned(), "maxLagSeconds"),
        (
            "PUT promises/q/g",
            r#"{"maxLagSeconds":5,"minWorkers":9,"maxWorkers":2}"#.to_owned(),
            "minWorkers: 9 is above",
        ),
    ] {
        let (method, path) = line.split_once(' ').unwrap();
        let reply = broker.call(method, path, body).await;
        assert!(
            reply.status == 400 && reply.json()["error"].as_str().unwrap().contains(named),
            "{line}: {}",
            reply.text
        );
    }
    assert_eq!(broker.get("resources/queues").await["queues"], json!([]));
    assert_eq!(broker.call("POST", "push", " ".repeat((64 << 20) + 1)).await.status, 413);
    assert_eq!(broker.call("POST", "kv", "{}").await.json()["code"], "not_supported");
    assert_eq!(broker.call("GET", "nothing", "").await.json()["code"], "no_such_route");
    assert_eq!(broker.call("GET", "push", "").await.status, 405);
}

#[tokio::test]
async fn a_client_that_stops_sending_is_cut_off() {
    let (_postgres, broker) = start_with("[http]\nread_timeout = '200ms'").await;
    for start in ["GET /health HTT", "POST /api/v1/push HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99\r\n\r\n{"] {
        let mut socket = tokio::net::TcpStream::connect(&broker.url["http://".len()..]).await.unwrap();
        socket.write_all(start.as_bytes()).await.unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).await.unwrap();
        assert_eq!(reply.contains("did not arrive in time"), start.starts_with("POST"));
    }
}

#[test]
fn a_bad_setting_stops_the_start_and_is_named() {
    for (config, named) in [
        ("[[limits]]\nrefill_per_second = -1", "limits[0].refill_per_second"),
        ("[[limits]]\nrefill_per_second = 1\nfailure_threshold = 1.5", "failure_threshold"),
        ("pool_sise = 3", "pool_sise"),
        ("[upkeep]\nretention_every = 'often'", "upkeep.retention_every"),
        ("[auth]\nkey_file = '/no/such/file'", "auth.key_file"),
        ("[auth]\nsecret = 'short'", "auth.secret"),
        ("listen = '0.0.0.0:1'", "--allow-unauthenticated"),
        ("database_url = 'mysql://app:hunter2@db'", "postgres://"),
        ("database_url = postgres://app:hunter2@db", "line 1"),
    ] {
        let file = crate::support::file(config);
        let address = if config.starts_with("listen") { "0.0.0.0:1" } else { "127.0.0.1:0" };
        let complaint = refused(freshq(&["serve", "--listen", address, "--config"]).arg(file.path()));
        assert!(complaint.contains(named) && !complaint.contains("hunter2"), "{config}: {complaint}");
    }
}
