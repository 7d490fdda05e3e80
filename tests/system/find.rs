//! A message by its id alone.

use serde_json::{Value, json};

use crate::support::{Api, Broker, eventually, refused, run, start, start_with};

async fn fail(broker: &Api, group: &str, status: &str, error: &str) {
    let mut message = broker.pop_as(group, "q", "batch=1").await.remove(0);
    message["status"] = status.into();
    message["error"] = error.into();
    broker.post("ack", message).await;
}

/// Each group with its state, attempts and last error.
async fn groups_of(broker: &Api, id: &str) -> Value {
    let found = broker.messages(&format!("messages?queue=q&transactionId={id}")).await;
    assert_eq!(found.len(), 1, "{found:?}");
    let groups = found[0]["consumerGroups"].as_array().unwrap().iter();
    groups.map(|one| json!([one["group"], one["state"], one["attempts"], one["lastError"]])).collect()
}

#[tokio::test]
async fn each_group_has_its_state_attempts_and_last_error() {
    for is_ordered in [true, false] {
        let (postgres, broker) = start().await;
        broker.configure("q", json!({"ordered": is_ordered, "retryLimit": 1000})).await;
        broker.push_id("q", "it").await;
        broker.get("pop/queue/q?consumerGroup=new").await;
        broker.pop_as("busy", "q", "").await;
        fail(&broker, "dead", "dlq", "no such user").await;
        fail(&broker, "done", "failed", "at first").await;
        broker.drain("done", "q").await;
        for attempt in 1..=20 {
            fail(&broker, "mail", "failed", &format!("smtp down\0 {attempt}")).await;
        }
        let mut put_off = broker.pop_as("put-off", "q", "").await.remove(0);
        put_off["status"] = "retry".into();
        put_off["delayMs"] = 600_000.into();
        broker.post("ack", put_off.clone()).await;
        broker.push_id("q", "another").await;

        let mut expected = json!([
            ["busy", "processing", 1, null],
            ["dead", "dead_letter", 1, "no such user"],
            ["done", "completed", 2, "at first"],
            ["mail", "pending", 20, "smtp down\0 20"],
            ["new", "skipped", 0, null],
            ["put-off", "resting", 1, null],
        ]);
        assert_eq!(groups_of(&broker, "it").await, expected);
        let shown = broker.get(&format!("messages/{}/it", put_off["partitionId"].as_str().unwrap())).await;
        assert_eq!((&shown["retryCount"], &shown["errorMessage"]), (&json!(20), &json!("smtp down\0 20")));

        // A replay is still the one message, and another broker knows as much.
        broker.post("dlq/replay", json!({"queue": "q"})).await;
        expected[1] = json!(["dead", "pending", 1, "no such user"]);
        let second = Broker::start(&postgres.url(), "").await;
        assert_eq!(groups_of(&second, "it").await, expected);
    }
}

#[tokio::test]
async fn the_command_shows_all_of_it_and_says_why_there_is_none() {
    let (_postgres, broker) = start().await;
    let long = format!("{}the end", "x".repeat(50_000));
    let items = ["a", "b"]
        .map(|partition| json!({"queue": "q", "partition": partition, "transactionId": "7", "payload": long}));
    broker.post("push", json!({"items": items})).await;
    broker
        .post("push", json!({"items": [{"queue": "q", "transactionId": "8", "payload": 1, "delayMs": 600_000}]}))
        .await;
    fail(&broker, "g", "failed", &format!("{}\n\x1b[31mKeyError", "a frame\n".repeat(500))).await;

    let printed = run(&mut broker.cli(&["find", "q", "7"]));
    assert_eq!(printed.matches(&long).count(), 2);
    assert!(printed.contains("g: pending; attempts: 1") && printed.contains(r"\u{1b}[31mKeyError"), "{printed}");
    let only_b: Value =
        serde_json::from_str(&run(&mut broker.cli(&["find", "q", "7", "--partition", "b", "--json"]))).unwrap();
    assert_eq!((only_b.as_array().unwrap().len(), &only_b[0]["partition"]), (1, &json!("b")));
    for (arguments, complaint) in [
        (["find", "q", "8"], "delayed until"),
        (["find", "q", "9"], "no message"),
        (["find", "q", ""], "no message"),
        (["find", "typo", "7"], "typo"),
        (["why", "typo", "g"], "no group reads"),
        (["why", "q", "typo"], r#"only ["g"]"#),
    ] {
        let said = refused(&mut broker.cli(&arguments));
        assert!(said.contains(complaint), "{said}");
    }
}

#[tokio::test]
async fn a_dead_letter_is_found_after_its_message_and_errors_go_after_a_week() {
    let (postgres, broker) = start_with("[upkeep]\nidle_partitions_every = '100ms'").await;
    broker.push_id("q", "it").await;
    fail(&broker, "g", "dlq", "why").await;
    assert_eq!(groups_of(&broker, "it").await, json!([["g", "dead_letter", 1, "why"]]));
    postgres.sql("update freshq.failures set failed_at = now() - interval '8 days'").await;
    eventually("it has gone", async || postgres.sql("select count(*) from freshq.failures").await == "0").await;
    broker.post("resources/queues/q/purge", json!({})).await;
    assert_eq!(groups_of(&broker, "it").await, json!([["g", "dead_letter", 1, "why"]]));

    broker.push_id("q", "deleted").await;
    fail(&broker, "g", "dlq", "no").await;
    broker.post("dlq/delete", json!({"queue": "q"})).await;
    assert_eq!(groups_of(&broker, "deleted").await, json!([["g", "discarded", 1, "no"]]));
    broker.push_id("q", "replayed").await;
    fail(&broker, "g", "dlq", "no").await;
    broker.post("dlq/replay", json!({"queue": "q"})).await;
    broker.drain("g", "q").await;
    assert_eq!(groups_of(&broker, "replayed").await, json!([["g", "completed", 2, "no"]]));

    broker.push_id("q", "next").await;
    fail(&broker, "g", "failed", "a secret").await;
    groups_of(&broker, "next").await;
    broker.call("DELETE", "resources/queues/q", "").await.ok();
    assert_eq!(postgres.sql("select count(*) from freshq.failures").await, "0");
}

#[tokio::test]
async fn a_failure_is_not_that_of_an_older_message_with_the_same_id() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"dedupWindowSeconds": 0})).await;
    broker.push_id("q", "it").await;
    broker.drain("g", "q").await;
    broker.push_id("q", "it").await;
    fail(&broker, "g", "dlq", "no").await;
    let found = broker.messages("messages?transactionId=it").await;
    let groups = found.iter().map(|message| &message["consumerGroups"][0]);
    let told = Value::from_iter(groups.map(|group| json!([group["state"], group["lastError"]])));
    assert_eq!(told, json!([["dead_letter", "no"], ["completed", null]]));
}
