//! Pausing, purging and cancelling, and the commands for them.

use std::time::Duration;

use freshq_client::Outgoing;
use freshq_protocol::CancelStatus::{Absent, Cancelled, TooLate};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Broker, eventually, file, payloads, refused, run, start};

#[tokio::test]
async fn a_pause_stops_only_pops_and_outlasts_a_configure_and_a_restart() {
    let (_postgres, mut broker) = start().await;
    broker.push("q", "p", [0]).await;
    let held = broker.pop("q", "").await;
    broker.client().pause("q", None).await.unwrap();
    broker.configure("q", json!({})).await;
    broker.restart(Signal::KILL).await;
    broker.push("q", "p", [1]).await;
    assert_eq!(broker.ack(&held, "completed").await[0]["success"], true);
    assert!(broker.pop("q", "").await.is_empty());

    broker.post("resources/queues/q/pause?consumerGroup=other", json!({})).await;
    let resume = async {
        broker.parked(1).await;
        assert_eq!(broker.client().resume("q", None).await.unwrap().paused_groups, ["other"]);
    };
    let (woken, ()) = tokio::join!(broker.pop("q", "wait=true&timeout=60000"), resume);
    assert_eq!(payloads(&woken), json!([1]));
    assert!(broker.drain("other", "q").await.is_empty());
    for route in ["pause", "purge"] {
        assert_eq!(
            broker.call("POST", &format!("resources/queues/q/{route}"), json!({"group": "g"})).await.status,
            400
        );
    }
}

#[tokio::test]
async fn a_paused_group_says_so_and_neither_alerts_nor_slows_producers() {
    let (postgres, broker) = start().await;
    broker.promise("q", "g", json!({"maxLagSeconds": 0.5, "minWorkers": 0, "backpressure": true})).await;
    broker.push("q", "p", 0..10_000).await;
    eventually("producers are slowed", async || broker.try_push("q", "p", 0..100).await.status == 429).await;
    broker.client().pause("q", Some("g")).await.unwrap();
    broker.push("q", "p", 0..100).await;
    let status = broker.get("promises/q/g").await;
    assert_eq!(
        [&status["paused"], &status["state"], &status["desiredWorkers"]],
        [&json!(true), &json!("kept"), &json!(0)]
    );
    assert_eq!(broker.metric("freshq_group_paused").await, 1.0);
    eventually("no alert stands", async || postgres.sql("select promise_state from freshq.groups").await == "kept")
        .await;

    broker.client().resume("q", Some("g")).await.unwrap();
    eventually("it is watched again", async || broker.get("promises/q/g").await["state"] == "stalled").await;
}

#[tokio::test]
async fn a_purge_drops_what_waits_and_workers_go_on() {
    let (_postgres, broker) = start().await;
    broker.unordered("q", json!({"retryDelay": 3_600_000})).await;
    broker.promise("q", "g", json!({"maxLagSeconds": 5})).await;
    broker.push("q", "p", 0..10).await;
    let client = broker.client();
    client.push("q", [&Outgoing::json(&0).unwrap().delay(Duration::from_secs(60))]).await.unwrap();
    let held = broker.pop("q", "batch=3").await;
    broker.ack(&held[..1], "failed").await;

    let purged = client.purge("q").await.unwrap();
    assert_eq!((purged.messages, purged.timers), (10, 1));
    assert_eq!(broker.ack(&held[1..2], "completed").await[0]["success"], true);
    assert_eq!(broker.ack(&held[2..], "retry").await[0]["success"], true);
    assert!(broker.pop("q", "").await.is_empty());
    assert_eq!(broker.get("resources/queues/q/depth").await["pending"], 0);
    broker.push("q", "p", ["new"]).await;
    assert_eq!(payloads(&broker.drain("g", "q").await), json!(["new"]));
    assert_eq!(broker.get("promises/q/g").await["maxLagSeconds"], 5.0);
}

#[tokio::test]
async fn a_cancel_withdraws_what_waits_and_says_when_it_is_too_late() {
    let (postgres, broker) = start().await;
    let other = Broker::start(&postgres.url(), "").await;
    broker.unordered("q", json!({"retryDelay": 3_600_000})).await;
    for id in ["done", "leased", "resting", "kept", "waiting"] {
        broker.push_id("q", id).await;
    }
    broker.push_id("log", "ordered").await;
    let held = broker.pop("q", "batch=3").await;
    broker.ack(&held[..1], "completed").await;
    broker.ack(&held[2..], "failed").await;

    let cancel = async |queue, id| other.client().cancel(queue, id, None).await.unwrap().status;
    for (id, status) in
        [("done", TooLate), ("leased", TooLate), ("resting", Cancelled), ("waiting", Cancelled), ("no", Absent)]
    {
        assert_eq!(cancel("q", id).await, status, "{id}");
    }
    assert_eq!((cancel("q", "waiting").await, cancel("log", "ordered").await), (Cancelled, TooLate));
    assert_eq!(broker.get("lag?queue=q").await[0]["depth"], 2);
    assert_eq!(broker.messages("messages?queue=q").await[0]["status"], "cancelled");
    assert_eq!(payloads(&broker.drain("g", "q").await), json!(["kept"]));
    assert_eq!(payloads(&broker.drain("new", "q").await), json!(["done", "leased", "kept"]));
}

#[tokio::test]
async fn a_cancel_finds_what_sql_has_just_pushed_and_each_copy_of_an_id_in_turn() {
    let (postgres, broker) = start().await;
    broker.unordered("q", json!({})).await;
    let cancel = async || broker.client().cancel("q", "x", None).await.unwrap().status;
    postgres.sql("select freshq.push('q', '1', 'sql', 'x', deliver_at => now() + '1 hour')").await;
    assert_eq!(cancel().await, Cancelled);
    let items =
        ["a", "b"].map(|partition| json!({"queue": "q", "partition": partition, "transactionId": "x", "payload": 1}));
    broker.post("push", json!({"items": items})).await;
    assert_eq!([cancel().await, cancel().await], [Cancelled; 2]);
    assert!(broker.drain("g", "q").await.is_empty());
    assert_eq!(
        postgres.sql("select (select count(*) from freshq.staged) + (select count(*) from freshq.timers)").await,
        "0"
    );
}

#[tokio::test]
async fn every_control_has_a_command_and_what_destroys_needs_a_yes() {
    let (_postgres, broker) = start().await;
    let say = |line: &str| run(&mut broker.cli(&Vec::from_iter(line.split(' '))));
    let complaint = |line: &str| refused(&mut broker.cli(&Vec::from_iter(line.split(' '))));
    say("queue set q --unordered --retry-limit 5 --retry-delay 1.5s");
    assert!(complaint("queue set q --lease-time 500ms").contains("whole seconds"));
    let options = serde_json::from_str::<Value>(&say("queue show q --json")).unwrap()["options"].take();
    assert_eq!(
        [&options["ordered"], &options["retryLimit"], &options["retryDelay"]],
        [&json!(false), &json!(5), &json!(1500)]
    );

    let jobs = file("{\"id\":\"a\"}\n{\"id\":\"b\"}\n");
    say(&format!("push q {} --id-field id --delay 10m", jobs.path().display()));
    say("cancel q a");
    assert!(complaint("cancel q a").contains("no message") && say("timers q").contains("\nb "));
    say("schedule set nightly --cron @daily --queue q --payload [1]");
    assert!(say("schedule list").contains("@daily") && complaint("schedule set s --cron 0 --queue q").contains("cron"));
    say("schedule delete nightly");

    broker.push("q", "p", 0..3).await;
    assert!(complaint("queue pause q --group g").contains("no group"));
    broker.pop("q", "batch=1").await;
    say("queue pause q --group g");
    assert!(say("lag").contains("paused") && say("queues").contains("unordered"));
    say("queue resume q --group g");
    for line in ["group seek q g --to-end", "group delete q g", "queue purge q", "queue delete q"] {
        assert!(complaint(line).contains("--yes"), "{line}");
        say(&format!("{line} --yes"));
    }
    assert!(complaint("queue show q").contains("no queue") && complaint("group delete q g --yes").contains("no group"));
}
