//! Lists are complete, and what they cut short has a page.

use serde_json::json;

use super::browser::Browser;
use crate::support::start;

/// The text of this column in each row, on this page and all that follow.
async fn column_of_all_pages(browser: &Browser, selector: &str) -> Vec<String> {
    let mut all = Vec::new();
    loop {
        let texts = format!("[...document.querySelectorAll({})].map((cell) => cell.textContent)", json!(selector));
        let page: Vec<String> = serde_json::from_value(browser.script(&texts).await).unwrap();
        all.extend(page.iter().cloned());
        if !browser.text().await.contains("Next →") {
            return all;
        }
        browser.click("Next →").await;
        browser.until(&format!("{texts}[0] !== {}", json!(page[0]))).await;
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn every_message_and_dead_letter_is_on_a_page() {
    let (_postgres, broker) = start().await;
    broker.unordered("q", json!({})).await;
    broker.push("q", "p", 0..60).await;
    let mut messages = broker.pop("q", "").await;
    broker.ack(&[messages.remove(50)], "dlq").await;
    broker.ack(&messages, "completed").await;
    let browser = Browser::open(&format!("{}/#/messages?queue=q&status=completed", broker.url)).await;
    browser.sees("Next →").await;
    assert_eq!(column_of_all_pages(&browser, "td.wide a").await.len(), 59);

    broker.unordered("large", json!({})).await;
    broker.push("large", "p", (0..30).map(|_| "x".repeat(1 << 20))).await;
    for _ in 0..30 {
        broker.ack(&broker.pop("large", "batch=1").await, "dlq").await;
    }
    for view in ["dead-letters", "messages"] {
        browser.go(&format!("#/{view}?queue=large")).await;
        browser
            .until(&format!("document.querySelector('#next-page')?.href.includes('{view}?queue=large') === true"))
            .await;
        assert_eq!(column_of_all_pages(&browser, "td.wide a").await.len(), 30);
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_message_is_found_by_its_id_and_shown_whole() {
    let (_postgres, broker) = start().await;
    let payload = format!("{} the payload's end", "x".repeat(5000));
    broker.post("push", json!({"items": [{"queue": "q", "transactionId": "order/7 &", "payload": payload}]})).await;
    broker.push("q", "other", 0..100).await;
    let mut ack = broker.pop("q", "batch=1").await.remove(0);
    ack["status"] = "dlq".into();
    ack["error"] = format!("Traceback:\n{}KeyError: 'email'\n", "  File \"mail.py\"\n".repeat(3000)).into();
    broker.post("ack", ack).await;

    let browser = Browser::open(&format!("{}/#/dead-letters", broker.url)).await;
    browser.sees("KeyError: 'email'").await;
    browser.click("Messages").await;
    browser.type_in("id", " order/7 & ").await;
    browser.click("Show").await;
    browser.click("order/7 &").await;
    for text in ["the payload's end", "Traceback", "KeyError: 'email'", "dead letter"] {
        browser.sees(text).await;
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn queues_are_sorted_by_depth_summed_and_searched_loosely() {
    let (_postgres, broker) = start().await;
    for depth in 1..=30 {
        broker.push(&format!("Mail {depth}"), "p", 0..depth).await;
    }
    broker.push("hybrid", "p", 0..101).await;
    broker.get("pop/queue/hybrid?batch=1&autoAck=true").await;
    broker.drain("g", "hybrid").await;
    let browser = Browser::open(&format!("{}/#/queues", broker.url)).await;
    browser.sees("31 queues, with 565 messages waiting").await;
    browser.sees("100 in queue mode").await;
    let by_depth = ["hybrid".to_owned()].into_iter().chain((1..=30).rev().map(|depth| format!("Mail {depth}")));
    assert_eq!(column_of_all_pages(&browser, "td:first-child a").await, Vec::from_iter(by_depth));

    browser.type_in("search", " mAIL3").await;
    browser.click("Search").await;
    browser.sees("2 queues, with 33 messages waiting").await;
    browser.click("By name").await;
    browser.until("document.querySelector('td a').textContent === 'Mail 3'").await;
}
