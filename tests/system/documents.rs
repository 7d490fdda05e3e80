//! What the repository ships beside the code must work as written.

use std::process::Command;

use serde_json::json;

use crate::support::{Broker, Postgres, eventually, file, run, start};

#[path = "../../examples/orders.rs"]
#[expect(dead_code, reason = "its main is not called")]
mod orders;

#[tokio::test]
async fn the_functions_in_the_consumer_reference_run() {
    let page = include_str!("../../docs/consumers.md");
    let example = include_str!("../../examples/orders.rs");
    for function in page.split("\nasync fn ").skip(1) {
        assert!(example.contains(function.split_once("\n}\n").unwrap().0), "{function}");
    }
    let (_postgres, broker) = start().await;
    let billed = eventually("all are billed", async || broker.get("lag").await[0]["depth"] == 0);
    orders::run(&broker.client(), billed).await.unwrap();
    assert_eq!(broker.get("resources/queues/orders").await["totals"]["completed"], 3);
}

#[tokio::test]
async fn the_sample_config_works_as_it_is_and_with_every_default_spelt_out() {
    let postgres = Postgres::start("");
    let sample = include_str!("../../deploy/freshq.toml");
    for config in [sample.to_owned(), sample.replace("\n#: ", "\n")] {
        Broker::start(&postgres.url(), &config).await.push("q", "p", [1]).await;
    }
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics_and_the_alert_rules() {
    let (_postgres, broker) = start().await;
    broker.promise("a%22%7D%20%5C", "g", json!({"maxLagSeconds": 5})).await;
    broker.push("a\"} \\", "partition-name", [1]).await;
    let page = broker.call("GET", "/metrics/prometheus", "").await.text;
    assert!(
        page.contains(r#"freshq_group_depth{queue="a\"} \\",group="g"} 1"#) && !page.contains("partition-name"),
        "{page}"
    );
    run(Command::new("promtool").args(["check", "metrics"]).stdin(file(&page).reopen().unwrap()));
    run(Command::new("promtool").args(["test", "rules", "deploy/prometheus/rules_test.yml"]));
    let words = include_str!("../../deploy/prometheus/rules.yml").split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("freshq_")).for_each(|series| assert!(page.contains(series), "{series}"));
}

#[tokio::test]
#[ignore = "needs node, and a python3 with queen-mq"]
async fn the_python_and_javascript_examples_run() {
    let (_postgres, broker) = start().await;
    for (program, example) in [("python3", "examples/python/orders.py"), ("node", "examples/javascript/orders.mjs")] {
        let printed = run(Command::new(program).arg(example).env("FRESHQ_URL", &broker.url));
        assert!(printed.starts_with("billed order 1\nbilled order 2\nbilled order 3\n"), "{printed}");
    }
    let lag = broker.get("lag").await;
    assert!(lag.as_array().unwrap().iter().all(|group| group["depth"] == 0), "{lag}");
}
