//! Delayed pushes, timers and schedules.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use freshq_client::Outgoing;
use freshq_protocol::Time;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Api, Broker, eventually, payloads, refused, run, start};

const HOUR_MS: u64 = 3_600_000;

fn timer(key: &str, payload: impl AsRef<[u8]>, delay_ms: i64) -> Value {
    let payload = BASE64_STANDARD.encode(payload);
    json!({"op": "schedule", "queue": "q", "timerKey": key, "txn": key, "delayMs": delay_ms, "payload": payload})
}

fn with(mut object: Value, field: &str, value: impl Into<Value>) -> Value {
    object[field] = value.into();
    object
}

fn time(value: &Value) -> Time {
    value.as_str().unwrap().parse().unwrap()
}

async fn next(broker: &Api) -> Value {
    broker.pop("q", "wait=true&timeout=60000&batch=1&autoAck=true").await.remove(0)
}

async fn pending(broker: &Api) -> Value {
    broker.get("timers/q").await["rows"].as_array().unwrap().iter().map(|row| row["timerKey"].clone()).collect()
}

#[tokio::test]
async fn a_delayed_push_is_in_no_backlog_keeps_its_id_and_counts_once() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"maxSize": 1})).await;
    let item = |id: &str| json!({"queue": "q", "transactionId": id, "payload": id});
    let items = [with(item("far"), "delayMs", HOUR_MS), with(item("past"), "deliverAt", "2001-01-01T00:00:00Z")];
    let first = broker.post("push", json!({"items": items})).await;
    assert_eq!(
        (next(&broker).await["id"].take(), pending(&broker).await),
        (first[1]["message_id"].clone(), json!(["far"]))
    );

    let soon = json!({"items": [with(item("soon"), "delayMs", 300), with(item("far"), "delayMs", 1)]});
    let pushed = broker.post("push", soon.clone()).await;
    assert_eq!((&pushed[1]["status"], &pushed[1]["message_id"]), (&json!("duplicate"), &first[0]["message_id"]));
    assert_eq!(next(&broker).await["id"], pushed[0]["message_id"]);
    let again = broker.post("push", soon).await;
    assert_eq!((&again[0]["status"], &again[0]["message_id"]), (&json!("duplicate"), &pushed[0]["message_id"]));
    assert_eq!(broker.messages("messages").await[0]["id"], pushed[0]["message_id"]);

    let moved = broker.client().set_timer("q", "far", Duration::ZERO, &Outgoing::json(&"moved").unwrap()).await;
    assert!(moved.unwrap());
    assert_eq!((next(&broker).await["data"].take(), pending(&broker).await), (json!("moved"), json!([])));
}

#[tokio::test]
async fn the_command_line_sets_a_timer_and_moves_a_delayed_push() {
    let (_postgres, broker) = start().await;
    let set = |key, delay, payload| broker.cli(&["timer", "set", "q", key, "--delay", delay, "--payload", payload]);
    let item = json!({"queue": "q", "transactionId": "pushed", "payload": 0, "delayMs": HOUR_MS});
    broker.post("push", json!({"items": [item]})).await;

    assert!(run(&mut set("far", "1h", "1")).contains("is set"));
    assert!(run(&mut set("pushed", "0s", "2")).contains("is moved"));
    let message = next(&broker).await;
    assert_eq!((&message["transactionId"], &message["data"]), (&json!("pushed"), &json!(2)));

    assert!(refused(&mut set("far", "0s", "{")).contains("not JSON"));
    let too_far = refused(&mut set("far", "91d", "3"));
    assert!(too_far.contains("--delay") && too_far.contains("90 days"), "{too_far}");
    assert!(refused(&mut set("", "1s", "3")).contains("<KEY>"));
    assert_eq!(pending(&broker).await, json!(["far"]));
}

#[tokio::test]
async fn a_timer_outlives_its_broker_and_its_queue_and_does_not_fire_early() {
    let (postgres, mut first) = start().await;
    let second = Broker::start(&postgres.url(), "").await;
    first.push("q", "p", [0]).await;
    let packed = with(timer("a/b", zstd::encode_all(&b" [1.10] "[..], 1).unwrap(), 2000), "payloadZstd", true);
    let set = first.post("timers", json!([packed])).await["results"][0].take();
    assert_eq!(first.get("timers/q/a/b").await["payload"], BASE64_STANDARD.encode("[1.10]"));
    first.call("DELETE", "resources/queues/q", "").await.ok();
    first.process.stop(Signal::KILL).await;

    let message = next(&second).await;
    assert_eq!((&message["id"], &message["transactionId"]), (&set["messageId"], &json!("a/b")));
    assert!(time(&message["createdAt"]) >= time(&set["deliverAt"]));
}

#[tokio::test]
async fn what_could_not_fire_or_be_read_is_refused_by_its_field() {
    let (_postgres, broker) = start().await;
    let good = timer("k", "1", 0);
    let bomb = zstd::encode_all(&vec![b' '; 20 << 20][..], 1).unwrap();
    for (bad, status, named) in [
        (timer("k", "not JSON", 0), 400, "payload"),
        (timer("k", "[".repeat(200) + &"]".repeat(200), 0), 400, "payload"),
        (with(good.clone(), "payloadZstd", true), 400, "zstd"),
        (with(good.clone(), "queue", "q".repeat(256)), 400, "queue"),
        (with(good.clone(), "timerKey", "k".repeat(513)), 400, "timerKey"),
        (with(good.clone(), "_own", 1), 400, "_own"),
        (with(good.clone(), "delayMs", 91 * 24 * HOUR_MS), 403, "delayMs"),
        (timer("k", "1".repeat((1 << 20) + 1), 0), 413, "payload"),
        (with(timer("k", bomb, 0), "payloadZstd", true), 413, "payload"),
    ] {
        for (route, body) in [("timers", json!([bad])), ("transaction", json!({"timers": [bad]}))] {
            let reply = broker.call("POST", route, body).await;
            assert!(reply.status == status && reply.text.contains(named), "{route}, {named}: {reply:?}");
        }
    }
    let item = json!({"queue": "q", "payload": 1});
    for (bad, named) in [
        (with(item.clone(), "delayMs", "soon"), "delayMs"),
        (with(item.clone(), "delayMs", 1e300), "delayMs"),
        (with(item.clone(), "deliverAt", "9999-01-01T00:00:00Z"), "deliverAt"),
        (with(with(item.clone(), "delayMs", 1), "deliverAt", "2001-01-01T00:00:00Z"), "deliverAt"),
        (with(with(item.clone(), "delayMs", 1000), "transactionId", "i".repeat(513)), "transactionId"),
    ] {
        let reply = broker.call("POST", "push", json!({"items": [item, bad]})).await;
        assert!(reply.status == 400 && reply.text.contains(named), "{named}: {reply:?}");
    }
    assert_eq!((broker.get("resources/queues").await["total"].take(), pending(&broker).await), (json!(0), json!([])));
}

#[tokio::test]
async fn a_transaction_sets_its_timers_and_delays_only_if_it_commits() {
    let (_postgres, broker) = start().await;
    broker.post("timers", json!([timer("timeout", "0", HOUR_MS as i64)])).await;
    let delayed = json!({"type": "push", "queue": "q", "transactionId": "later", "payload": 1, "delayMs": HOUR_MS});
    let cancel = json!({"op": "cancel", "queue": "q", "timerKey": "timeout"});
    let reply = broker.post("transaction", json!({"operations": [delayed], "timers": [cancel]})).await;
    let result = &reply["results"][1];
    assert_eq!(
        [&result["type"], &result["status"], &result["index"], &result["opIndex"]],
        [&json!("timer"), &json!("cancelled"), &json!(1), &json!(0)]
    );

    let again =
        broker.post("transaction", json!({"operations": [delayed], "timers": [timer("k", "1", HOUR_MS as i64)]})).await;
    assert_eq!((&again["reason"], pending(&broker).await), (&json!("duplicate"), json!(["later"])));
}

#[tokio::test]
async fn a_burst_that_is_due_together_fires_once_and_in_order_with_two_brokers() {
    let (postgres, broker) = start().await;
    let _second = Broker::start(&postgres.url(), "").await;
    postgres.sql("select count(freshq.push('q', to_json(n), deliver_at => now() + interval '2 s')) from generate_series(0, 2999) n").await;
    eventually("all have fired", async || broker.get("resources/overview").await["messages"]["total"] == 3000).await;
    assert_eq!(payloads(&broker.drain("g", "q").await), json!(Vec::from_iter(0..3000)));
    let too_far = postgres
        .connect("app")
        .await
        .batch_execute("select freshq.push('q', '1', 'p', deliver_at => 'infinity')")
        .await;
    assert!(format!("{too_far:?}").contains("90 days"));
}

#[tokio::test]
async fn after_downtime_one_message_stands_for_the_ticks_that_were_missed() {
    let (postgres, mut broker) = start().await;
    let yearly = json!({"cron": "@yearly", "timezone": "Asia/Kolkata", "queue": "q", "payload": [1]});
    let schedule = broker.call("PUT", "schedules/s", yearly).await.ok();
    assert!(schedule["nextAt"].as_str().unwrap().contains("-12-31T18:30:00") && schedule["lastAt"].is_null());
    postgres.sql("update freshq.schedules set next_at = next_at - interval '5 years'").await;
    broker.restart(Signal::TERM).await;

    assert_eq!(next(&broker).await["data"], json!([1]));
    let after = broker.get("schedules").await["schedules"][0].take();
    assert!(after["nextAt"] == schedule["nextAt"] && !after["lastAt"].is_null(), "{after}");
    assert!(broker.drain("g", "q").await.is_empty());
    let misspelt =
        broker.call("PUT", "schedules/s", json!({"cron": "@daily", "zone": "UTC", "queue": "q", "payload": 1})).await;
    assert!(misspelt.status == 400 && misspelt.text.contains("zone"));
}

#[tokio::test]
async fn timers_and_schedules_belong_to_their_tenant() {
    let (_postgres, broker) = crate::support::start_with("tenants = true").await;
    let other = broker.with_header("x-queen-tenant", "00000000-0000-0000-0000-000000000002");
    broker.post("timers", json!([timer("k", "1", HOUR_MS as i64)])).await;
    broker.call("PUT", "schedules/s", json!({"cron": "@daily", "queue": "q", "payload": 1})).await.ok();
    assert_eq!((pending(&other).await, other.get("schedules").await["schedules"].take()), (json!([]), json!([])));
    assert_eq!(other.call("DELETE", "timers/q/k", "").await.ok()["status"], "absent");
    assert_eq!(other.call("DELETE", "schedules/s", "").await.ok()["deleted"], false);
    assert_eq!(other.call("POST", "resources/queues/q/purge", "").await.status, 404);
    assert_eq!(pending(&broker).await, json!(["k"]));
}
