//! The page speaks plainly.

use std::process::Command;

use serde_json::json;

use super::browser::Browser;
use crate::auth::{SECRET, token};
use crate::support::{run, start, start_with};

async fn problem_under(browser: &Browser, label: &str, problem: &str) {
    let labels = "[...document.querySelectorAll('label')].map((label) => label.innerText)";
    browser
        .until(&format!(
            "{labels}.some((text) => text.startsWith({}) && text.includes({}))",
            json!(label),
            json!(problem)
        ))
        .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_error_stands_under_its_field_and_names_others_by_their_labels() {
    let (_postgres, broker) = start().await;
    broker.promise("q", "g", json!({"maxLagSeconds": 0.04})).await;
    let browser = Browser::open(&format!("{}/#/group?queue=q&group=g", broker.url)).await;
    browser.sees("40 ms").await;
    for (name, wrong, right, label, problem) in [
        ("maxLagSeconds", "0", "5", "Within, in seconds", "Must be from a millisecond to 30 days"),
        ("maxWorkers", "2.5", "64", "Most workers", "Must be a whole number"),
        ("maxWorkers", "99999999999", "64", "Most workers", "4294967295"),
        ("minWorkers", "65", "1", "Fewest workers", "65 is above “Most workers”"),
    ] {
        browser.type_in(name, wrong).await;
        browser.click("Set promise").await;
        problem_under(&browser, label, problem).await;
        browser.refreshes().await;
        let text = browser.text().await;
        assert!(text.contains(problem) && !text.contains(name) && !text.contains("u32"), "{text}");
        browser.type_in(name, right).await;
    }
    browser.type_in("time", "yesterday").await;
    browser.click("Seek").await;
    problem_under(&browser, "To a time, in UTC", "Must be like").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_token_may_be_pasted_with_its_header_and_no_inner_name_shows() {
    let (_postgres, broker) =
        start_with(&format!("[auth]\nsecret = '{SECRET}'\n[[limits]]\nrefill_per_second = 1000")).await;
    let admin = token(&["--role", "admin"]);
    let api = broker.with_header("authorization", &admin);
    api.push("q", "p", 0..2).await;
    api.ack(&api.messages("pop/queue/q?batch=1").await, "dlq").await;
    api.promise("q", "__QUEUE_MODE__", json!({"maxLagSeconds": 1})).await;

    let browser = Browser::open(&broker.url).await;
    browser.fill("//input[@id='token']", "nonsense").await;
    browser.click("Sign in").await;
    browser.sees("The token is not valid: it is damaged").await;
    browser.fill("//input[@id='token']", &format!("Authorization: Bearer {admin}")).await;
    browser.click("Sign in").await;
    for (link, text) in [
        ("Promises", "freshq work q --queue-mode --autoscale"),
        ("q / (queue mode)", "Queue mode on q"),
        ("q", "for queue mode"),
        ("Dead letters", "(queue mode) · p"),
        ("Capacity", "How many claims and acks share a commit"),
    ] {
        browser.click(link).await;
        browser.sees(text).await;
        let page = browser.text().await;
        assert!(!page.contains("__QUEUE_MODE__") && !page.contains("00000000-"), "{page}");
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_first_steps_work_as_they_stand_and_stay_until_a_promise_is_set() {
    let (_postgres, broker) = start().await;
    let browser = Browser::open(&broker.url).await;
    browser.sees(&format!("freshq push orders --url {}", broker.url)).await;
    let with_curl = browser.script("document.querySelectorAll('#first-steps pre')[1].innerText").await;
    for step in with_curl.as_str().unwrap().lines() {
        browser.refreshes().await;
        browser.sees("First steps").await;
        run(Command::new("sh").args(["-c", &format!("{step} --fail --noproxy '*'")]));
    }
    browser.sees("Every promise is kept").await;
    assert!(!browser.text().await.contains("First steps"));
}
