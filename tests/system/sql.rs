//! `freshq.push`.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Broker, Postgres, eventually, payloads, start};

#[tokio::test]
async fn a_message_is_delivered_if_and_only_if_its_transaction_commits() {
    let (postgres, broker) = start().await;
    postgres.sql("create role shop login; grant usage on schema freshq to shop").await;
    let late = postgres.connect("shop").await;
    let other = postgres.connect("shop").await;
    late.batch_execute("begin; select freshq.push('q', '1', 'p'); select freshq.push('q', '2', 'p')").await.unwrap();
    other.batch_execute("begin; select freshq.push('q', '0', 'p'); rollback").await.unwrap();
    other.batch_execute("select freshq.push('q', '3', 'p', 'once'), freshq.push('q', '4', 'p', 'once')").await.unwrap();
    assert_eq!(payloads(&broker.pop("q", "wait=true&autoAck=true").await), json!([3]));
    broker.push("q", "p", [5]).await;
    assert_eq!(payloads(&broker.pop("q", "autoAck=true").await), json!([5]));
    late.batch_execute("commit").await.unwrap();
    assert_eq!(payloads(&broker.pop("q", "wait=true").await), json!([1, 2]));

    assert!(other.batch_execute("select * from freshq.staged").await.is_err());
    let error = other.batch_execute("select freshq.push('', '1')").await.unwrap_err();
    assert!(error.as_db_error().unwrap().message().contains("queue must be"));
}

#[tokio::test]
async fn messages_wait_while_no_broker_runs_and_several_append_them_once_in_order() {
    let (postgres, mut stopped) = start().await;
    stopped.process.stop(Signal::TERM).await;
    let push = "select count(freshq.push('q', to_json(n))) from generate_series";
    postgres.sql(&format!("{push}(0, 11999) n")).await;
    let url = postgres.url();
    let (broker, _second, _third) =
        tokio::join!(Broker::start(&url, ""), Broker::start(&url, ""), Broker::start(&url, ""));
    postgres.sql(&format!("{push}(12000, 17999) n")).await;
    eventually("all are appended", async || postgres.sql("select count(*) from freshq.staged").await == "0").await;
    assert_eq!(payloads(&broker.drain("g", "q").await), json!(Vec::from_iter(0..18_000)));
}

#[tokio::test]
async fn a_payload_keeps_the_limit_on_nesting() {
    let (postgres, broker) = start().await;
    let application = postgres.connect("app").await;
    let push = async |payload: &str| application.batch_execute(&format!("select freshq.push('q', '{payload}')")).await;
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(format!("{:?}", push(&nested(129)).await.unwrap_err()).contains("limit of 128"));
    push(&nested(128)).await.unwrap();
    push(&json!(format!("\"{}", "[".repeat(200))).to_string()).await.unwrap();
    eventually("both are appended", async || postgres.sql("select count(*) from freshq.staged").await == "0").await;
    assert_eq!(broker.get("resources/queues/q").await["totals"]["total"], 2);
}

#[tokio::test]
async fn the_limits_count_utf_8_whatever_the_databases_encoding() {
    let postgres = Postgres::start("");
    for (encoding, refused, cause) in [
        ("LATIN1", "'q', '1', 'p', repeat('é', 40000)", "at most 65535 bytes"),
        ("SQL_ASCII", "'q', ('\"' || chr(255) || '\"')::json", "invalid byte sequence"),
    ] {
        postgres
            .sql(&format!("create database \"{encoding}\" owner app encoding '{encoding}' template template0"))
            .await;
        let url = format!("{}?dbname={encoding}", postgres.url());
        let broker = Broker::start(&url, "").await;
        let (application, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        let push = async |arguments: &str| application.batch_execute(&format!("select freshq.push({arguments})")).await;
        assert!(format!("{:?}", push(refused).await.unwrap_err()).contains(cause), "{encoding}");
        assert!(push("'q', '1', repeat('é', 256)").await.is_err());
        push("'q', '\"é\"', repeat('é', 255)").await.unwrap();
        assert_eq!(payloads(&broker.pop("q", "wait=true").await), json!(["é"]));
    }
}
