use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Postgres, Process, eventually, file, freshq, refused, run, start};

fn json_of(command: &mut std::process::Command) -> Value {
    serde_json::from_str(&run(command.arg("--json"))).unwrap()
}

#[tokio::test]
async fn push_reads_a_file_as_people_save_it_and_sends_nothing_of_a_bad_one() {
    let (_postgres, broker) = start().await;
    let bad = file("{\"user\":{\"id\":1}}\n\n{oops}\n");
    assert!(refused(broker.cli(&["push", "q"]).arg(bad.path())).contains("line 3"));
    let saved =
        file("\u{feff}{\"user\":{\"id\":18446744073709551616},\"n\":1}\r\n\r\n{\"user\":{\"id\":\"b\"},\"n\":2}");
    let push =
        || json_of(broker.cli(&["push", "q", "--partition-field", "user.id", "--id-field", "n"]).arg(saved.path()));
    assert_eq!([push(), push()], [json!({"pushed": 2, "duplicates": 0}), json!({"pushed": 0, "duplicates": 2})]);
    assert_eq!(broker.get("resources/queues/q").await["partitions"][0]["name"], "18446744073709551616");
}

#[tokio::test]
async fn tail_without_a_group_consumes_nothing_and_leaves_nothing() {
    let (_postgres, broker) = start().await;
    broker.push("q", "p", 0..3).await;
    broker.pop("q", "batch=1&autoAck=true").await;
    assert_eq!(run(&mut broker.cli(&["tail", "q", "--from-start", "--limit", "2"])), "0\n1\n");
    let lag = json_of(&mut broker.cli(&["lag"]));
    assert_eq!((lag.as_array().unwrap().len(), &lag[0]["depth"]), (1, &json!(2)));
    assert_eq!(json_of(&mut broker.cli(&["queues"]))[0]["messages"]["pending"], 2);
    assert!(
        run(&mut broker.cli(&["promise", "set", "q", "g", "--within", "1s", "--startup", "5s"]))
            .contains("warm minimum")
    );
    run(&mut broker.cli(&["promise", "delete", "q", "g"]));
    assert!(refused(&mut broker.cli(&["promise", "get", "q", "g"])).contains("no promise"));
}

#[test]
fn simulate_gives_the_worked_example_and_refuses_nonsense() {
    let report = json_of(&mut freshq(&["simulate", "--arrivals", "800,1200,1500,900,600,400", "--capacity", "1000"]));
    assert_eq!(
        (&report["depth"], &report["peakLagSeconds"]),
        (&json!([0.0, 200.0, 700.0, 600.0, 200.0, 0.0]), &json!(0.7))
    );
    for (arrivals, capacity) in [("1", "0"), ("1", "-5"), ("1,x", "5"), ("-1", "5"), ("NaN", "5")] {
        assert!(
            refused(&mut freshq(&["simulate", "--arrivals", arrivals, "--capacity", capacity]))
                .contains("invalid value")
        );
    }
    let trace = file("Orders\r\nTime;Rate\r\n12:00;100,5\r\n12:01;900\r\n12:02;100\r\n");
    let flags = ["simulate", "--within", "5s", "--worker-rate", "50", "--max-workers", "12", "--trace"];
    let policies = json_of(freshq(&flags).arg(trace.path()))["policies"].take();
    let share = |policy: usize, of: &str| policies[policy][of].as_f64().unwrap();
    assert!(
        share(0, "lateShare") < 0.01
            && share(1, "lateShare") > 0.3
            && share(2, "lateShare") < 0.01
            && share(2, "refusedShare") > 0.1
    );
}

fn plan_measuring(postgres: &Postgres, sample: &std::path::Path) -> std::process::Command {
    let mut command = freshq(&["plan", "--rate", "1k", "--database-url", &postgres.url()]);
    command.arg(sample);
    command
}

/// Asks the database, since no route shows a plan's scratch queue.
async fn queue_count(postgres: &Postgres) -> String {
    postgres.sql("select count(*) from freshq.queues").await
}

#[tokio::test]
async fn plan_measures_a_database_and_names_what_is_out_of_reach() {
    let (postgres, _broker) = start().await;
    let sample = file(
        (0..500).map(|n| format!("{{\"order\":{n},\"status\":\"shipped from the warehouse\"}}\n")).collect::<String>(),
    );
    let settings =
        file(format!("sample = '{}'\nrate = '2.5k'\nhandler_time = '8ms'\nretention = '7d'", sample.path().display()));
    let plan =
        json_of(freshq(&["plan", "--rate", "1k", "--database-url", &postgres.url(), "--file"]).arg(settings.path()));
    let figure = |key: &str| {
        plan["figures"].as_array().unwrap().iter().find(|one| one["key"] == key).unwrap()["value"].as_f64().unwrap()
    };
    assert!(
        plan["costs"]["isMeasured"] == true && figure("workers") == 10.0 && figure("compressedBytes") < 45.0,
        "{plan}"
    );
    assert_eq!(queue_count(&postgres).await, "0");
    let complaint = refused(freshq(&["plan", "--partitions", "2", "--file"]).arg(settings.path()));
    assert!(complaint.contains("limit of partitions, 250 a second"), "{complaint}");
    for (text, named) in [("\n", "no payloads"), ("1\n{\n", "line 2")] {
        assert!(refused(freshq(&["plan", "--rate", "1"]).arg(file(text).path())).contains(named));
    }
}

#[tokio::test]
async fn an_interrupted_plan_deletes_its_scratch_queue() {
    let (postgres, _broker) = start().await;
    let sample = file("1\n");
    let mut plan = Process::start(&mut plan_measuring(&postgres, sample.path()));
    eventually("it has a queue", async || queue_count(&postgres).await == "1").await;
    assert!(!plan.stop(Signal::INT).await.success());
    assert_eq!(queue_count(&postgres).await, "0");
    assert!(plan.output().contains("interrupted"), "{}", plan.output());
}

#[tokio::test]
async fn plan_deletes_what_a_killed_plan_left_long_ago_and_nothing_else() {
    let (postgres, mut broker) = start().await;
    // A user's queue that was only popped is unlisted too.
    broker.pop("freshq-plan-0000cafe", "").await;
    // The plan has to empty the trash itself.
    broker.process.stop(Signal::TERM).await;
    let sample = file("1\n");
    let mut plan = plan_measuring(&postgres, sample.path());
    let segments = async || postgres.sql("select count(*) from freshq.segments").await;
    let mut killed = Process::start(&mut plan);
    eventually("it has written", async || segments().await != "0").await;
    killed.stop(Signal::KILL).await;

    run(&mut plan);
    assert_eq!(queue_count(&postgres).await, "2", "a recent one may still be in use");

    postgres.sql("update freshq.queues set created_at = created_at - interval '11 minutes'").await;
    run(&mut plan);
    assert_eq!(postgres.sql("select string_agg(name, ',') from freshq.queues").await, "freshq-plan-0000cafe");
    assert_eq!(segments().await, "0");
}

#[tokio::test]
async fn bench_checks_its_messages_and_cleans_up_even_when_interrupted() {
    let (_postgres, broker) = start().await;
    let report = json_of(&mut broker.cli(&["bench", "--count", "2550", "--groups", "2", "--scatter"]));
    assert_eq!(
        (&report["messages"], &report["faults"]),
        (&json!(2550), &json!({"lost": 0, "repeated": 0, "misordered": 0}))
    );
    let mut endless = Process::start(&mut broker.cli(&["bench", "--rate", "500", "--duration", "100s"]));
    eventually("it has pushed", async || broker.get("resources/overview").await["messages"]["total"] != 0).await;
    assert!(!endless.stop(Signal::INT).await.success());
    assert_eq!(broker.get("resources/queues").await["total"], 0);
}

#[tokio::test]
async fn bench_reports_no_more_than_the_rate_that_it_offered() {
    let (_postgres, broker) = start().await;
    let report = json_of(&mut broker.cli(&["bench", "--rate", "10", "--count", "100"]));
    assert!(report["rate"].as_f64().unwrap() <= 10.0, "{report}");
}

#[tokio::test]
async fn bench_loads_an_unordered_queue() {
    let (_postgres, broker) = start().await;
    let flags = ["bench", "--unordered", "--count", "2550", "--groups", "2", "--consumers", "8", "--pop-batch", "4"];
    let report = json_of(&mut broker.cli(&flags));
    assert_eq!(report["messages"], 2550);
    assert_eq!(report["faults"], json!({"lost": 0, "repeated": 0, "misordered": 0}));
    assert!(refused(&mut broker.cli(&["bench", "--unordered", "--partitions", "8"])).contains("--partitions"));

    let _endless = Process::start(&mut broker.cli(&["bench", "--unordered", "--rate", "500", "--duration", "100s"]));
    eventually("it has pushed", async || broker.get("resources/overview").await["messages"]["total"] != 0).await;
    let queues = broker.get("resources/queues").await;
    let queue = queues["queues"][0]["name"].as_str().unwrap();
    assert_eq!(json_of(&mut broker.cli(&["queue", "show", queue]))["options"]["ordered"], false);
}

#[test]
fn every_command_has_an_example_in_its_help() {
    let help = run(&mut freshq(&["--help"]));
    let commands =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    for command in commands.filter(|command| *command != "help") {
        assert!(run(&mut freshq(&[command, "--help"])).contains(&format!("freshq {command} ")), "{command}");
        assert!(run(&mut freshq(&[command, "--help"])).contains("Example"), "{command}");
    }
    assert!(run(&mut freshq(&["completions", "bash"])).contains("--max-workers"));
}

/// jemalloc silently uses its defaults if it does not find our options.
#[cfg(target_os = "linux")]
#[test]
fn the_allocator_takes_its_options() {
    let output = freshq(&["--version"]).env("_RJEM_MALLOC_CONF", "confirm_conf:true").output().unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    for option in ["background_thread:true", "dirty_decay_ms:1000", "thp:never"] {
        assert!(report.contains(&format!("Set conf value: {option}")), "{report}");
    }
}

#[tokio::test]
async fn push_says_what_to_do_with_a_json_array() {
    let (_postgres, broker) = start().await;
    let push =
        |flags: &[&str], text: &str| broker.cli(&["push", "q"]).args(flags).arg(file(text).path()).output().unwrap();
    let one_line = r#"[{"id": 1}, {"id": 2}]"#;
    for (output, is_pushed) in [
        (push(&[], "[\r\n  {\"id\": 1},\r\n  {\"id\": 2}\r\n]\r\n"), false),
        (push(&["--id-field", "id"], one_line), false),
        (push(&[], one_line), true),
    ] {
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(said.contains("JSON array") && said.contains("jq -c"), "{said}");
        assert_eq!(output.status.success(), is_pushed);
    }
    assert!(push(&[], "[1]\n[2]\n").stderr.is_empty());
    assert_eq!(broker.drain("g", "q").await.len(), 3);
}
