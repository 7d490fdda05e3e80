use std::time::Duration;

use freshq_client::{Client, Error, Outgoing, Sent, Transaction};
use serde_json::json;

use crate::support::{Proxy, free_port, payloads, start, start_with};

fn number(n: u32) -> Outgoing {
    Outgoing::json(&n).unwrap()
}

#[tokio::test]
async fn sends_are_batched_and_keep_their_order_through_refusals_and_failover() {
    let (_postgres, broker) =
        start_with("[[limits]]\nrefill_per_second = 1000\nmax_tokens = 400\nring_capacity = 0").await;
    let client = Client::new(&format!("http://127.0.0.1:{},{}", free_port(), broker.url)).unwrap();
    let producer = client.producer("q");
    for n in 0..700 {
        producer.enqueue(number(n)).await;
    }
    producer.flush().await;
    let work = client.capacity().await.unwrap().work;
    assert!(work.messages == 700 && work.pushes < 50, "{work:?}");
    assert_eq!(payloads(&broker.drain("g", "q").await), json!(Vec::from_iter(0..700)));
}

#[tokio::test]
async fn a_result_tells_stored_duplicate_refused_and_unknown_apart() {
    let (_postgres, broker) = start().await;
    let proxy = Proxy::start(broker.port(), "/push").await;
    let producer = Client::new(&format!("http://127.0.0.1:{}", proxy.port)).unwrap().producer("q");
    assert!(matches!(producer.send(number(1).id("own")).await, Sent::Stored(_)));
    assert!(matches!(producer.send(number(1).id("own")).await, Sent::Duplicate(_)));
    assert!(matches!(producer.send(number(0).partition("")).await, Sent::Refused(Error::Invalid(_))));
    proxy.cut_replies(2);
    assert!(matches!(producer.send(number(2)).await, Sent::Stored(_)));
    proxy.cut_replies(1);
    assert!(matches!(producer.give_up_after(Duration::ZERO).send(number(3)).await, Sent::Unknown(_)));
    let nowhere = Client::new(&format!("http://127.0.0.1:{}", free_port())).unwrap().producer("q");
    assert!(matches!(
        nowhere.give_up_after(Duration::ZERO).send(number(0)).await,
        Sent::Refused(Error::Unreachable(_))
    ));
    assert_eq!(payloads(&broker.drain("g", "q").await), json!([1, 2, 3]));
}

#[tokio::test]
async fn a_transaction_acks_and_pushes_once() {
    let (_postgres, broker) = start().await;
    broker.push("in", "p", [1]).await;
    let client = broker.client();
    let message = &client.pop("in", &Default::default()).await.unwrap()[0];
    client.commit(Transaction::default().complete(message).push("out", &number(2))).await.unwrap();
    let again = client.commit(Transaction::default().complete(message).push("out", &number(3))).await;
    assert!(matches!(again, Err(Error::Refused { code, .. }) if code == "ack_rejected"));
    assert_eq!(payloads(&broker.drain("g", "out").await), json!([2]));
}
