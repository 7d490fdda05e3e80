//! From page to page, as an operator would go.

use serde_json::json;

use super::browser::Browser;
use crate::auth::{SECRET, token};
use crate::support::{eventually, start, start_with};

const HTML: &str = "<img src=x onerror=\"document.title='hacked'\">";

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_promise_is_set_broken_and_kept_again() {
    let (_postgres, broker) = start().await;
    let browser = Browser::open(&broker.url).await;
    browser.sees("freshq push orders").await;
    broker.pop("q", "").await;
    browser.click("g").await;
    browser.fill("//input[@name='maxLagSeconds']", "3").await;
    browser.click("Set promise").await;
    browser.sees("The promise is set").await;
    browser.click("Promises").await;
    browser.sees("Every promise is kept").await;

    broker.push("q", "p", 0..5000).await;
    tokio::select! {
        () = browser.sees("✕ broken") => {}
        () = eventually("never", async || broker.pop("q", "batch=1&autoAck=true").await.is_empty()) => panic!("it never broke"),
    }
    browser.click("q / g").await;
    browser.click("Skip to the end").await;
    browser.click("Go ahead").await;
    browser.sees("✓ kept").await;
    browser.session.post("/window/rect", json!({"width": 380, "height": 800})).await;
    assert_eq!(browser.script("document.documentElement.scrollWidth <= innerWidth").await, true);
    assert_eq!(browser.session.post("/se/log", json!({"type": "browser"})).await["value"], json!([]));

    broker.process.signal(rustix::process::Signal::KILL);
    browser.sees("Stale").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_dead_letter_stays_text_and_is_replayed_by_who_may() {
    let (_postgres, broker) = start_with(&format!("[auth]\nsecret = '{SECRET}'")).await;
    let [reader, admin] = ["read-only", "admin"].map(|role| token(&["--role", role]));
    let api = broker.with_header("authorization", &admin);
    let payload = format!("[{},18446744073709551616,1.10]", json!(HTML));
    api.call(
        "POST",
        "push",
        format!(r#"{{"items":[{{"queue":{0},"partition":{0},"payload":{payload}}}]}}"#, json!(HTML)),
    )
    .await
    .ok();
    let mut ack = api.pop_as(HTML, HTML, "").await.remove(0);
    (ack["status"], ack["error"]) = ("dlq".into(), format!("<script>{HTML}</script>").into());
    api.post("ack", ack).await;

    let browser = Browser::open(&broker.url).await;
    for (token, may_change) in [(reader, false), (admin, true)] {
        browser.fill("//input[@id='token']", &token).await;
        browser.click("Sign in").await;
        for (page, text) in [
            ("Queues", "Growth a day"),
            ("Messages", &payload),
            ("Promises", "without a promise"),
            ("Dead letters", "<script>"),
        ] {
            browser.click(page).await;
            browser.sees(text).await;
            browser.sees(HTML).await;
            assert_eq!(browser.script("document.querySelectorAll('main img, main script').length").await, 0);
        }
        browser.sees(&payload).await;
        assert_eq!(browser.script("document.body.innerText.includes('Replay')").await, may_change);
        if !may_change {
            browser.click("Sign out").await;
        }
    }
    for answer in ["Cancel", "Go ahead"] {
        assert_eq!(api.get("dlq").await["total"], 1);
        browser.click("Replay").await;
        browser.click(answer).await;
    }
    browser.sees("There are none").await;
    assert_eq!(api.pop_as(HTML, HTML, "").await.len(), 1);
    browser.click("Capacity").await;
    browser.sees("Messages per push commit").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_queue_is_made_unordered_paused_and_purged_and_a_schedule_is_set() {
    let (_postgres, broker) = start().await;
    let delayed = json!({"queue": "q", "transactionId": HTML, "payload": 1, "delayMs": 3_600_000});
    broker.post("push", json!({"items": [delayed, {"queue": "q", "payload": 2}]})).await;
    let browser = Browser::open(&format!("{}/#/queue?queue=q", broker.url)).await;
    browser.act("//input[@name='ordered']", "click", json!({})).await;
    browser.click("Set options").await;
    browser.sees("The options are set").await;
    browser.click("Pause this queue").await;
    browser.sees("Resume this queue").await;
    let controls = broker.get("resources/queues/q/options").await;
    assert_eq!((&controls["options"]["ordered"], &controls["paused"]), (&json!(false), &json!(true)));

    browser.click("Delayed").await;
    browser.sees(HTML).await;
    browser.act("//main//button[.='Cancel']", "click", json!({})).await;
    browser.click("Go ahead").await;
    browser.sees("There are none").await;
    browser.click("q").await;
    browser.click("Purge").await;
    browser.click("Go ahead").await;
    browser.sees("The queue is purged").await;
    assert_eq!(broker.get("resources/queues/q").await["totals"]["total"], 0);

    browser.click("Schedules").await;
    for (field, text) in [("name", "a/b"), ("cron", "61 * * * *"), ("queue", "q"), ("payload", "[1.10]")] {
        browser.fill(&format!("//input[@name='{field}']"), text).await;
    }
    browser.click("Set schedule").await;
    browser.sees("is not valid").await;
    browser.fill("//input[@name='cron']", "@daily").await;
    browser.click("Set schedule").await;
    browser.sees("[1.10]").await;
    assert_eq!(broker.get("schedules/a%2Fb").await["cron"], "@daily");
}
