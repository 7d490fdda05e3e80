use serde_json::json;

use crate::support::{start, start_with};

#[tokio::test]
async fn a_limit_refuses_its_own_tenant_and_stores_nothing() {
    let config = "tenants = true\n[[limits]]\nrefill_per_second = 0.01\nmax_tokens = 3\nring_capacity = 0";
    let (_postgres, broker) = start_with(config).await;
    let other = broker.with_header("x-queen-tenant", "00000000-0000-0000-0000-000000000002");
    assert_eq!(broker.try_push("q", "p", 0..4).await.status, 413);
    broker.push("q", "p", 0..2).await;
    let refusal = broker.try_push("q", "p", 0..2).await;
    assert_eq!((refusal.status, &refusal.json()["code"]), (429, &json!("rate_limited")));
    assert!(refusal.headers["retry-after"].to_str().unwrap().parse::<u32>().unwrap() > 50);
    let push = json!({"type": "push", "queue": "q"});
    assert_eq!(broker.call("POST", "transaction", json!({"operations": [push, push]})).await.status, 429);
    other.push("q", "p", 0..3).await;

    let batch = broker.pop("q", "").await;
    assert_eq!((batch.len(), &broker.ack(&batch, "completed").await[0]["success"]), (2, &json!(true)));
    assert_eq!(broker.metric(r#"backpressure_requests_rejected_total{controller="limit"}"#).await, 3.0);
}

#[tokio::test]
async fn a_burst_waits_in_the_ring_and_a_named_queue_has_its_own_limit() {
    let config = "[[limits]]\nqueue = '*'\nrefill_per_second = 100\nmax_tokens = 1\nmax_wait = '60s'\n\
        [[limits]]\nqueue = 'wide'\nrefill_per_second = 1000";
    let (_postgres, broker) = start_with(config).await;
    futures_util::future::join_all((0..20).map(|n| broker.push("narrow", "p", [n]))).await;
    assert_eq!(broker.try_push("narrow", "p", 0..2).await.status, 413);
    broker.push("wide", "p", 0..100).await;
}

#[tokio::test]
async fn max_size_refuses_until_the_backlog_shrinks() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"maxSize": 3})).await;
    broker.push("q", "p", 0..3).await;
    assert_eq!(broker.try_push("q", "other", [3]).await.status, 429);
    let batch = broker.pop("q", "").await;
    assert_eq!(broker.try_push("q", "other", [3]).await.status, 429);
    broker.ack(&batch, "completed").await;
    broker.push("q", "other", [3]).await;
}

#[tokio::test]
async fn parked_pops_are_bounded_and_hold_no_connection() {
    let (_postgres, broker) = start_with("pool_size = 2\n[http]\nmax_parked_pops = 20").await;
    let parked = futures_util::future::join_all((0..20).map(|_| broker.pop("q", "wait=true")));
    let (batches, ()) = tokio::join!(parked, async {
        broker.parked(20).await;
        assert_eq!(broker.call("GET", "pop/queue/q?wait=true", "").await.status, 429);
        let items = (0..20).map(|n| json!({"queue": "q", "partition": n.to_string(), "payload": n}));
        broker.post("push", json!({"items": Vec::from_iter(items)})).await;
    });
    assert!(batches.iter().all(|batch| batch.len() == 1));
}
