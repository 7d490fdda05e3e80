//! The manual's lines for a backup, run as they are written.

use serde_json::json;

use crate::support::{Broker, Postgres, Process, payloads, run, start};

/// The line that runs `program`, aimed at `server`. The dump is in the folder of `source`.
fn documented(program: &str, server: &Postgres, source: &Postgres) -> std::process::Command {
    let manual = include_str!("../../../docs/operations.md");
    let line = manual.lines().find_map(|line| line.strip_prefix(program)?.strip_prefix(" --")).unwrap();
    let mut command = server.client_program(program);
    command.args(format!("--{line}").split(' ')).current_dir(source.folder());
    command
}

#[tokio::test]
async fn a_dump_taken_under_load_restores_whole_into_an_empty_database_and_over_its_own() {
    let (postgres, broker) = start().await;
    broker.promise("q", "g", json!({"maxLagSeconds": 7})).await;
    broker.push("q", "p", [0, 1, 2]).await;
    broker.ack(&broker.pop("q", "batch=1").await, "dlq").await;
    broker.pop("q", "batch=1&autoAck=true").await;
    let mut dumping = Process::start(&mut documented("pg_dump", &postgres, &postgres));
    let mut next = 3;
    while !dumping.has_ended() {
        broker.push("q", "p", [next]).await;
        next += 1;
    }
    broker.push("after the dump", "p", [0]).await;
    drop(broker);

    for server in [&Postgres::start(""), &postgres] {
        run(&mut documented("pg_restore", server, &postgres));
        let broker = Broker::start(&server.url(), "").await;
        assert_eq!(broker.get("promises/q/g").await["maxLagSeconds"], 7.0);
        assert_eq!(payloads(&broker.messages("dlq").await), json!([0]));
        assert_eq!(broker.get("resources/queues").await["queues"].as_array().unwrap().len(), 1);
        let total = broker.get("resources/queues/q").await["totals"]["total"].as_u64().unwrap();
        broker.push("q", "p", [total]).await;
        assert_eq!(payloads(&broker.drain("g", "q").await), json!(Vec::from_iter(2..=total)));
    }
}
