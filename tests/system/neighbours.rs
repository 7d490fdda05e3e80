//! One stuck, slow or huge thing hurts nothing else. Each obstacle stays for as long as its test runs, so a
//! neighbour that waited for it would fail.

use std::time::Duration;

use futures_util::future::{join_all, select_all};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::support::{Api, eventually, payloads, start, start_with};

const MIB: usize = 1 << 20;

async fn assert_neighbour_works(broker: &Api) {
    for round in 0..5 {
        broker.push("neighbour", "p", [round]).await;
        let messages = broker.pop("neighbour", "wait=true").await;
        assert_eq!(payloads(&messages), json!([round]));
        assert_eq!(broker.ack(&messages, "completed").await[0]["success"], true);
    }
}

/// Sends a request's head, and as much of its body as is given.
async fn begin_request(broker: &Api, line: &str, length: usize, body: &[u8]) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stream = socket.connect(broker.url["http://".len()..].parse().unwrap()).await.unwrap();
    let head = format!("{line} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n");
    stream.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
    stream
}

async fn status_line(stream: &mut TcpStream) -> String {
    let mut line = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut line).await.unwrap();
    String::from_utf8_lossy(&line).into_owned()
}

#[tokio::test]
async fn a_locked_row_fails_only_the_requests_that_need_it() {
    let (postgres, broker) = start().await;
    broker.push("q", "p", [1]).await;
    let leased = broker.pop("q", "").await;
    let holder = postgres.hold("select from freshq.heads for update; select from freshq.cursors for update").await;
    let ack = json!({"transactionId": leased[0]["transactionId"], "partitionId": leased[0]["partitionId"], "leaseId": leased[0]["leaseId"]});
    let (push, ack, ()) = tokio::join!(broker.try_push("q", "p", [2]), broker.call("POST", "ack", ack), async {
        assert_neighbour_works(&broker).await;
        broker.push("q", "other", [3]).await;
    });
    assert_eq!((push.status, ack.status), (503, 503));

    drop(holder);
    assert_eq!(broker.ack(&leased, "completed").await[0]["success"], true);
    assert_eq!(payloads(&broker.drain("g", "q").await), json!([3]));
}

#[tokio::test]
async fn first_pops_do_not_lock_each_other_out_on_a_slow_disk() {
    let (postgres, broker) = start().await;
    // This pop only creates the group.
    broker.configure("q", json!({})).await;
    broker.pop("q", "").await;
    let items = (0..2000).map(|n| json!({"queue": "q", "partition": n.to_string(), "payload": n}));
    broker.post("push", json!({"items": Vec::from_iter(items)})).await;

    // A commit now takes longer than a statement waits for a lock.
    postgres.set("commit_siblings", "0").await;
    postgres.set("commit_delay", "100000").await;
    // Each of these claims is large enough to get a statement of its own.
    let pops = join_all((0..8).map(|_| broker.pop("q", "partitions=250&batch=250"))).await;
    assert_eq!(pops.concat().len(), 2000);
    let log = postgres.log();
    assert!(!log.contains("lock timeout"), "{log}");
}

#[tokio::test]
async fn listings_that_hang_take_no_connection_from_messages_and_end_with_their_clients() {
    let (postgres, broker) = start().await;
    assert_neighbour_works(&broker).await;
    let _holder = postgres.hold("lock table freshq.dead_letters").await;
    let listings = join_all((0..20).map(|_| begin_request(&broker, "GET /api/v1/dlq", 0, b""))).await;
    eventually("listings wait", async || postgres.waiting_for_locks().await > 0).await;
    assert_neighbour_works(&broker).await;
    assert!((1..=3).contains(&postgres.waiting_for_locks().await));

    drop(listings);
    eventually("their statements are cancelled", async || postgres.waiting_for_locks().await == 0).await;
}

#[tokio::test]
async fn pushes_that_wait_for_a_rate_limit_leave_the_buffers_to_others() {
    let limit = "[[limits]]\nqueue = 'slow'\nrefill_per_second = 0.001\nmax_tokens = 1\nmax_wait = '1h'";
    let (_postgres, broker) = start_with(&format!("[http]\nbuffer_mb = 64\n{limit}")).await;
    let large = "x".repeat(30 * MIB);
    broker.push("slow", "p", [0]).await;
    tokio::select! {
        reply = broker.try_push("slow", "p", [&*large]) => panic!("{reply:?}"),
        () = async {
            let is_waiting = async || broker.metric(r#"backpressure_ring_buffer_occupancy{controller="limit""#).await > 0.0;
            eventually("the push waits", is_waiting).await;
            broker.push("other", "p", [&*large]).await;
            assert_neighbour_works(&broker).await;
        } => {}
    }
}

#[tokio::test]
async fn an_upload_that_stalls_gives_way() {
    let (_postgres, broker) = start_with("[http]\nbuffer_mb = 64\nread_timeout = '1h'").await;
    let mut stalled = begin_request(&broker, "POST /api/v1/transaction", 60 * MIB, &vec![b' '; 20 * MIB]).await;
    assert_neighbour_works(&broker).await;
    let push = json!({"type": "push", "queue": "q", "payload": "x".repeat(4 * MIB)});
    assert_eq!(broker.post("transaction", json!({"operations": [push]})).await["success"], true);
    assert_eq!(status_line(&mut stalled).await, "HTTP/1.1 429");
}

#[tokio::test]
async fn medium_uploads_that_stall_are_held_only_within_the_budget() {
    const MEDIUM: usize = 64 << 10;
    let (_postgres, broker) = start_with("[http]\nbuffer_mb = 64\nread_timeout = '1h'").await;
    for line in ["POST /api/v1/push", "POST /api/v1/transaction", "POST /api/v1/ack/batch"] {
        let mut stalled = Vec::new();
        // A quarter of the budget holds fewer than 256.
        for _ in 0..300 {
            stalled.push(begin_request(&broker, line, MEDIUM, &[b' '; MEDIUM - 1]).await);
        }
        assert_neighbour_works(&broker).await;
        let first_answer = select_all(stalled.iter_mut().map(|stream| Box::pin(status_line(stream))));
        let (status, ..) = timeout(Duration::from_secs(60), first_answer).await.expect("one has given way");
        assert_eq!(status, "HTTP/1.1 429", "{line}");
    }
    broker.push("q", "p", ["x".repeat(MEDIUM / 2)]).await;
}

#[tokio::test]
async fn a_client_that_does_not_read_its_reply_gives_way() {
    let (_postgres, broker) = start_with("[http]\nbuffer_mb = 64\nread_timeout = '1h'").await;
    broker.push("q", "p", ["x".repeat(30 * MIB)]).await;
    let pop = "GET /api/v1/pop/queue/q?consumerGroup=deaf&subscriptionMode=all";
    let mut deaf = begin_request(&broker, pop, 0, b"").await;
    assert_eq!(status_line(&mut deaf).await, "HTTP/1.1 200");
    assert_neighbour_works(&broker).await;
    assert_eq!(broker.pop("q", "").await.len(), 1);
}

#[tokio::test]
async fn large_acks_that_together_pass_the_budget_are_all_answered() {
    let (_postgres, broker) = start_with("[http]\nbuffer_mb = 64").await;
    broker.push("q", "p", [1]).await;
    let body = json!({"acknowledgments": broker.pop("q", "").await}).to_string() + &" ".repeat(20 * MIB);
    for reply in join_all((0..8).map(|_| broker.call("POST", "ack/batch", &body))).await {
        assert_eq!(reply.ok()[0]["success"], true);
    }
}

#[tokio::test]
async fn no_body_is_waited_for_before_a_token_is_checked() {
    let (_postgres, broker) = start_with("[http]\nread_timeout = '1h'\n[auth]\nsecret = 'sixteen bytes or more'").await;
    for (line, status) in [("GET /health", 200), ("GET /metrics", 200), ("POST /api/v1/push", 401)] {
        let mut stream = begin_request(&broker, line, 60 * MIB, b"{").await;
        assert_eq!(status_line(&mut stream).await, format!("HTTP/1.1 {status}"), "{line}");
    }
}

#[tokio::test]
async fn a_suspect_under_max_deliveries_does_not_narrow_other_pops() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"maxDeliveries": 3})).await;
    broker.push("q", "suspect", ["suspect"]).await;
    broker.pop("q", "leaseSeconds=1").await;
    broker.pop("q", "leaseSeconds=1&wait=true").await;
    let mut delivered = Vec::new();
    let mut pushed = 1;
    // Each round adds more than a pop of one partition could take, until the suspect has had its turn.
    while !delivered.contains(&json!("suspect")) {
        let items = (0..10).map(|n| json!({"queue": "q", "partition": n.to_string(), "payload": n}));
        broker.post("push", json!({"items": Vec::from_iter(items)})).await;
        pushed += 10;
        let messages = broker.pop("q", "partitions=0&batch=100").await;
        broker.ack(&messages, "completed").await;
        delivered.extend(messages.iter().map(|message| message["data"].clone()));
    }
    assert_eq!(delivered.len() + broker.pop("q", "partitions=0&batch=100").await.len(), pushed);
}

#[tokio::test]
async fn a_value_that_the_database_refuses_fails_its_own_request_alone() {
    let (postgres, broker) = start().await;
    broker.push("q", "odd", [0]).await;
    postgres.sql("alter table freshq.heads add check (next <> 1000)").await;
    let others = join_all((0..40).map(async |n| broker.try_push("q", &n.to_string(), [n]).await.status));
    let (refused, others) = tokio::join!(broker.try_push("q", "odd", 1..1000), others);
    assert_eq!(refused.status, 400, "{refused:?}");
    assert_eq!(others, [201; 40]);
}
