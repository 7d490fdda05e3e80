//! What destroys does what it asked.

use serde_json::json;

use super::browser::Browser;
use crate::support::{Api, start};

async fn add_dead_letters(broker: &Api, count: u32) {
    broker.push("q", "p", 0..count).await;
    broker.ack(&broker.pop("q", "").await, "dlq").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn only_the_dead_letters_that_were_counted_go_and_it_says_if_none_did() {
    let (_postgres, broker) = start().await;
    broker.unordered("q", json!({})).await;
    add_dead_letters(&broker, 2).await;
    let browser = Browser::open(&format!("{}/#/dead-letters?queue=q", broker.url)).await;
    browser.click("Delete all").await;
    browser.sees("Delete the 2 dead letters of q?").await;
    add_dead_letters(&broker, 10).await;
    browser.click("Go ahead").await;
    browser.sees("Deleted 2.").await;
    browser.sees("Dead letters 10").await;

    broker.post("dlq/delete", json!({"queue": "q"})).await;
    browser.click("Replay").await;
    browser.click("Go ahead").await;
    browser.sees("Nothing was replayed").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_seek_takes_a_copied_time_and_says_what_it_skips_and_repeats() {
    let (_postgres, broker) = start().await;
    broker.push("q", "p", 0..3).await;
    broker.drain("g", "q").await;
    broker.push("q", "p", 0..4).await;
    broker.push("q", "p", 0..5).await;
    let browser = Browser::open(&format!("{}/#/messages", broker.url)).await;
    browser.sees("Times are in UTC").await;
    let times = browser.script("[...document.querySelectorAll('td.time')].map((cell) => cell.textContent)").await;
    let depth = async || broker.get("lag").await[0]["depth"].take();

    browser.go("#/group?queue=q&group=g").await;
    for (row, effect, left) in
        [(0, "skips 4 messages and repeats 0 messages", 5), (11, "skips 0 messages and repeats 7 messages", 12)]
    {
        browser.type_in("time", times[row].as_str().unwrap().trim_end_matches('Z')).await;
        browser.click("Seek").await;
        browser.sees(effect).await;
        browser.click("Go ahead").await;
        browser.until("document.querySelector('[name=time]').value === ''").await;
        assert_eq!(depth().await, left);
    }

    browser.click("Skip to the end").await;
    browser.sees("skips 12 messages").await;
    broker.push("q", "p", ["new"]).await;
    browser.click("Go ahead").await;
    crate::support::eventually("only the new one waits", async || depth().await == 1).await;
    browser.until("!document.querySelector('main').ariaBusy").await;

    browser.click("Skip to the end").await;
    browser.sees("skips 1 message ").await;
    broker.call("DELETE", "consumer-groups/g/queues/q", "").await.ok();
    browser.click("Go ahead").await;
    browser.until("document.querySelector('#notice').textContent.includes('no group named')").await;
    assert_eq!(broker.get("lag").await, json!([]));
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn one_answer_confirms_one_action() {
    let (postgres, broker) = start().await;
    broker.push("q", "p", 0..3).await;
    broker.pop("q", "batch=1&autoAck=true").await;
    let browser = Browser::open(&format!("{}/#/group?queue=q&group=g", broker.url)).await;
    browser.sees("Skip to the end").await;
    let lock = postgres.hold("lock table freshq.open_ranges").await;
    browser.click("Skip to the end").await;
    browser.click("Delete this group").await;
    drop(lock);
    browser.sees("skips 2 messages").await;
    browser.click("Go ahead").await;
    browser.sees("The group has moved").await;
    assert_eq!(broker.get("lag").await[0]["depth"], 0);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_form_that_was_left_open_undoes_no_other_change() {
    let (_postgres, broker) = start().await;
    broker.push("q", "p", [1]).await;
    broker.promise("q", "g", json!({"maxLagSeconds": 500})).await;
    let browser = Browser::open(&format!("{}/#/group?queue=q&group=g", broker.url)).await;
    browser.type_in("minWorkers", "3").await;
    broker.promise("q", "g", json!({"maxLagSeconds": 700, "backpressure": true})).await;
    browser.click("Set promise").await;
    browser.sees("The promise is set").await;
    let promise = broker.get("promises/q/g").await;
    assert_eq!(
        json!([promise["minWorkers"], promise["maxLagSeconds"], promise["backpressure"]]),
        json!([3, 700.0, true])
    );

    browser.go("#/queue?queue=q").await;
    browser.type_in("retryLimit", "9").await;
    broker.call("PATCH", "resources/queues/q/options", json!({"leaseTime": 77})).await.ok();
    browser.until("document.querySelector('[name=leaseTime]').value === '77'").await;
    broker.call("PATCH", "resources/queues/q/options", json!({"leaseTime": 78})).await.ok();
    browser.click("Set options").await;
    browser.sees("The options are set").await;
    let options = broker.get("resources/queues/q/options").await["options"].take();
    assert_eq!((&options["retryLimit"], &options["leaseTime"]), (&json!(9), &json!(78)));

    browser.click("g").await;
    browser.click("Delete this group").await;
    browser.click("Go ahead").await;
    browser.sees("No group has read it yet").await;
}
