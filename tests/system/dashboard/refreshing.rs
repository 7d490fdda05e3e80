//! The page never shows old figures as current, and being kept fresh gets in nobody's way.

use rustix::process::Signal;
use serde_json::json;

use super::browser::Browser;
use crate::support::start;

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_selected_word_freezes_nothing() {
    let (_postgres, broker) = start().await;
    broker.promise("q", "g", json!({"maxLagSeconds": 1})).await;
    let browser = Browser::open(&broker.url).await;
    browser.sees("Every promise is kept").await;
    browser.script("getSelection().selectAllChildren(document.querySelector('.card h2'))").await;
    broker.push("q", "p", [1]).await;
    for text in ["The promise needs attention", "■ stalled", "No workers", "freshq work q --group g --autoscale"] {
        browser.sees(text).await;
    }
    assert_eq!(browser.script("getSelection().toString().trim()").await, "q / g");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_outage_of_the_database_is_told_from_one_of_the_broker() {
    let (postgres, broker) = start().await;
    broker.promise("q", "g", json!({"maxLagSeconds": 5})).await;
    let browser = Browser::open(&broker.url).await;
    browser.sees("Every promise is kept").await;
    postgres.crash();
    browser.sees("Stale since").await;
    browser.sees("The broker is running, but its database is not available").await;
    browser.click("Queues").await;
    browser.until("!document.body.innerText.includes('Every promise is kept')").await;
    browser.session.post("/refresh", json!({})).await;
    browser.sees("its database is not available").await;
    postgres.control(&["start"]);
    browser.sees("0 queues").await;
    browser.until("!document.body.innerText.includes('Retrying')").await;

    let lock = postgres.hold("lock table freshq.totals").await;
    broker.push("another", "p", [1]).await;
    browser.sees("its database is slow or does not answer").await;
    drop(lock);
    browser.click("Messages").await;
    browser.sees("As of").await;
    broker.process.signal(Signal::STOP);
    browser.sees("The broker does not answer").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_click_and_the_focus_outlast_refreshes_that_reorder_the_rows() {
    let (_postgres, broker) = start().await;
    broker.push("first", "p", 0..2).await;
    broker.push("second", "p", [0]).await;
    let browser = Browser::open(&format!("{}/#/queues", broker.url)).await;
    browser.sees("second").await;
    let top_link = "document.querySelector('tbody a')";
    browser.script(&format!("{top_link}.focus()")).await;
    broker.push("second", "p", 0..10).await;
    browser.until(&format!("{top_link}.textContent === 'second'")).await;
    assert_eq!(browser.script("document.activeElement.textContent").await, "first");

    // The button stays down for longer than a refresh takes to come.
    let place = browser.script(&format!("{top_link}.getBoundingClientRect().toJSON()")).await;
    let inside = |side: &str| place[side].as_f64().unwrap() as u32 + 5;
    browser.mouse(json!([{"type": "pointerMove", "x": inside("left"), "y": inside("top")}, {"type": "pointerDown", "button": 0}])).await;
    broker.push("first", "p", 0..100).await;
    browser.mouse(json!([{"type": "pause", "duration": 1200}, {"type": "pointerUp", "button": 0}])).await;
    browser.sees("Queue second").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn on_a_phone_a_form_stays_put_while_it_is_typed_in_and_a_new_page_starts_at_its_top() {
    let (_postgres, broker) = start().await;
    broker.promise("q", "g", json!({"maxLagSeconds": 1})).await;
    let browser = Browser::open(&format!("{}/#/group?queue=q&group=g", broker.url)).await;
    browser.session.post("/window/rect", json!({"width": 380, "height": 700})).await;
    // Safari has no anchoring of its own.
    browser.script("document.documentElement.style.overflowAnchor = 'none'").await;
    browser.type_in("maxWorkers", "1").await;
    let top = "Math.round(document.activeElement.getBoundingClientRect().top)";
    let before = browser.script(top).await.as_i64().unwrap();
    broker.push("q", "p", [1]).await;
    browser.sees("■ stalled").await;
    browser.act("//input[@name='maxWorkers']", "value", json!({"text": "7"})).await;
    assert!(browser.script(top).await.as_i64().unwrap().abs_diff(before) <= 2);
    assert_eq!(browser.script("document.activeElement.value").await, "17");
    assert_eq!(browser.script("scrollY > 0 && document.documentElement.scrollWidth <= innerWidth").await, true);

    browser.go("#/queue?queue=q").await;
    browser.sees("Queue q").await;
    assert_eq!(browser.script("scrollY").await, 0);
}
