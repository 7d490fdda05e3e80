//! PostgreSQL as it is really run. CI runs all tests on versions 15 and 18.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use freshq_local_postgres::Programs;
use serde_json::json;

use crate::support::{Broker, Postgres, Process, encode, eventually, free_port, freshq, payloads, refused, run, start};

async fn works(url: &str, queue: &str) {
    let broker = Broker::start(url, "").await;
    broker.push(queue, "p", [1]).await;
    assert_eq!(broker.ack(&broker.pop(queue, "").await, "completed").await[0]["success"], true);
}

/// The server must log all statements. An unnamed one stands there as `execute <unnamed>`.
fn has_run_prepared_statements(postgres: &Postgres) -> bool {
    postgres.log().contains("execute s")
}

#[tokio::test]
#[ignore = "needs pgbouncer"]
async fn pgbouncer_in_transaction_mode_works_with_and_without_wake_ups() {
    let postgres = Postgres::start("log_statement = all");
    let port = free_port();
    let config = postgres.data().join("pgbouncer.ini");
    let database = format!("[databases]\napp = host=127.0.0.1 port={} user=app", postgres.port);
    let pooler =
        "listen_addr = 127.0.0.1\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 3";
    fs::write(&config, format!("{database}\n[pgbouncer]\nlisten_port = {port}\n{pooler}\n")).unwrap();
    let _pooler = Process::start(postgres.program("/usr/sbin/pgbouncer").arg(config));
    eventually("PgBouncer listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;

    let url = format!("postgres://app@127.0.0.1:{port}/app");
    for (queue, config) in [
        ("direct", format!("wakeup_url = '{}'", postgres.url())),
        ("off", "wakeup_url = 'off'".into()),
        ("unset", String::new()),
    ] {
        let first = Broker::start(&url, &config).await;
        let second = Broker::start(&url, &config).await;
        let (popped, ()) = tokio::join!(first.pop(queue, "wait=true"), async {
            first.parked(1).await;
            futures_util::future::join_all((0..50).map(|n| second.push(queue, "p", [n]))).await;
        });
        assert_eq!(second.ack(&popped, "completed").await[0]["success"], true);
        assert_eq!(popped.len() + first.drain("g", queue).await.len(), 50);
    }
    assert!(!has_run_prepared_statements(&postgres));
    works(&postgres.url(), "without the pooler").await;
    assert!(has_run_prepared_statements(&postgres));
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn tls_is_checked_as_far_as_sslmode_says_and_scram_takes_any_password() {
    let postgres = Postgres::start("log_statement = all");
    let password = "p@ss:w/rd?%#& é";
    let openssl = |line: &str| run(Command::new("openssl").args(line.split(' ')).current_dir(postgres.data()));
    for authority in ["ours", "theirs"] {
        openssl(&format!(
            "req -x509 -newkey rsa:2048 -nodes -subj /CN={authority} -keyout {authority}.key -out {authority}.crt"
        ));
    }
    openssl(
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost \
         -addext basicConstraints=CA:false -CA ours.crt -CAkey ours.key -keyout server.key -out server.crt",
    );
    let key = postgres.data().join("server.key");
    fs::set_permissions(&key, PermissionsExt::from_mode(0o600)).unwrap();
    Programs::hand_over(&key).unwrap();
    postgres.sql(&format!("alter role app password '{password}'")).await;
    fs::write(postgres.data().join("pg_hba.conf"), "hostssl all all all scram-sha-256\n").unwrap();
    postgres.configure("ssl = on");
    postgres.control(&["restart"]);

    let url = |password: &str, host: &str, mode: &str, authority: &str| {
        let root = if authority.is_empty() {
            String::new()
        } else {
            format!("&sslrootcert={}/{authority}.crt", postgres.data().display())
        };
        format!("postgres://app:{}@{host}:{}/app?sslmode={mode}{root}", encode(password), postgres.port)
    };
    for (host, mode, authority) in
        [("127.0.0.1", "require", ""), ("127.0.0.1", "verify-ca", "ours"), ("localhost", "verify-full", "ours")]
    {
        works(&url(password, host, mode, authority), mode).await;
    }
    assert!(has_run_prepared_statements(&postgres));
    for (url, cause) in [
        (url(password, "localhost", "verify-ca", "theirs"), "certificate"),
        (url(password, "127.0.0.1", "verify-full", "ours"), "certificate"),
        (url("hunter2", "localhost", "require", ""), "password authentication failed"),
    ] {
        let complaint = refused(&mut freshq(&["serve", "--listen", "127.0.0.1:0", "--database-url", &url]));
        assert!(
            complaint.contains(cause) && !complaint.contains("hunter2") && !complaint.contains("p%40ss"),
            "{complaint}"
        );
    }
}

#[tokio::test]
async fn brokers_follow_a_promotion_and_forget_the_commits_that_it_lost() {
    let primary = Postgres::start("");
    let replica = primary.replica();
    let url = format!("postgres://app@127.0.0.1:{},127.0.0.1:{}/app", primary.port, replica.port);
    let mut first = Broker::start(&url, "").await;
    let mut second = Broker::start(&url, "").await;
    first.pop("q", "").await;
    first.push_id("q", "kept").await;
    let lsn = primary.sql("select pg_current_wal_flush_lsn()").await;
    eventually("it is replicated", async || {
        replica.sql(&format!("select pg_last_wal_replay_lsn() >= '{lsn}'")).await == "t"
    })
    .await;
    replica.control(&["stop"]);
    first.push_id("q", "lost").await;
    assert_eq!(second.push_id("q", "lost").await, "duplicate");

    primary.crash();
    replica.control(&["start"]);
    replica.control(&["promote"]);
    first.ready().await;
    second.ready().await;
    assert_eq!([second.push_id("q", "in its place").await, first.push_id("q", "lost").await], ["queued", "queued"]);
    assert_eq!(payloads(&first.pop("q", "").await), json!(["kept", "in its place", "lost"]));
}

#[tokio::test]
async fn a_dump_taken_under_load_restores_whole() {
    let (postgres, broker) = start().await;
    broker.promise("q", "g", json!({"maxLagSeconds": 7})).await;
    broker.push("q", "p", [0, 1, 2]).await;
    broker.ack(&broker.pop("q", "batch=1").await, "dlq").await;
    broker.pop("q", "batch=1&autoAck=true").await;
    let restored = Postgres::start("");
    let dump = postgres.data().join("dump");
    let mut dumping =
        Process::start(postgres.client_program("pg_dump").args(["-Fc", "-n", "freshq", "-f"]).arg(&dump).arg("app"));
    let mut next = 3;
    while !dumping.has_ended() {
        broker.push("q", "p", [next]).await;
        next += 1;
    }
    run(restored.client_program("pg_restore").args(["--exit-on-error", "-d", "app"]).arg(dump));

    let broker = Broker::start(&restored.url(), "").await;
    assert_eq!(broker.get("promises/q/g").await["maxLagSeconds"], 7.0);
    assert_eq!(payloads(&broker.messages("dlq").await), json!([0]));
    let total = broker.get("resources/queues/q").await["totals"]["total"].as_u64().unwrap();
    broker.push("q", "p", [total]).await;
    assert_eq!(payloads(&broker.drain("g", "q").await), json!(Vec::from_iter(2..=total)));
}
