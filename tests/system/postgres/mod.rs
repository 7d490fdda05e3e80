//! PostgreSQL as it is really run. CI runs all tests on versions 15 and 18.

mod backup;
mod connecting;
mod tls;

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{
    Broker, Postgres, Process, SLOW_AUTOVACUUM, eventually, free_port, freshq, payloads, refused, start, start_with,
};

/// Why a broker does not start on that database.
fn refusal(variables: &[(&str, &str)], url: &str) -> String {
    refused(freshq(&["serve", "--listen", "127.0.0.1:0", "--database-url", url]).envs(variables.iter().copied()))
}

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
async fn brokers_forget_the_asynchronous_commits_that_the_crash_of_one_process_lost() {
    let postgres = Postgres::start("autovacuum = off\nbgwriter_lru_maxpages = 0");
    let mut first = Broker::start(&postgres.url(), "").await;
    first.pop("q", "").await;
    first.push_id("q", "kept").await;
    postgres.set("synchronous_commit", "off").await;
    eventually("it is off", async || postgres.sql("show synchronous_commit").await == "off").await;
    let started_at = postgres.sql("select pg_postmaster_start_time()").await;
    let wal_writer = postgres.sql("select pid from pg_stat_activity where backend_type = 'walwriter'").await;
    let wal_writer = Pid::from_raw(wal_writer.parse().unwrap()).unwrap();
    kill_process(wal_writer, Signal::STOP).unwrap();
    first.push_id("q", "lost").await;
    first.process.signal(Signal::STOP);
    kill_process(wal_writer, Signal::KILL).unwrap();
    eventually("it has recovered", async || postgres.log().matches("ready to accept connections").count() == 2).await;
    assert_eq!(postgres.sql("select pg_postmaster_start_time()").await, started_at);

    Broker::start(&postgres.url(), "").await.push_id("q", "in its place").await;
    first.process.signal(Signal::CONT);
    first.ready().await;
    assert_eq!(payloads(&first.pop("q", "").await), json!(["kept", "in its place"]));

    let blind_to_a_crash = "select string_agg(proname, ' ' order by proname) from pg_proc
        where pronamespace = 'freshq'::regnamespace and prosrc like '%pg_postmaster_start_time%'
            and proname <> 'current_epoch'";
    assert_eq!(postgres.sql(blind_to_a_crash).await, "changes write", "only release 1's functions may be");
}

#[tokio::test]
async fn a_database_that_refuses_writes_is_not_healthy_and_the_broker_is_alive() {
    let (postgres, mut broker) = start().await;
    postgres.set("default_transaction_read_only", "on").await;
    eventually("it is noticed", async || broker.call("HEAD", "/health", "").await.status == 503).await;
    assert_eq!(broker.call("GET", "/health", "").await.json()["database"], "read-only");
    assert_eq!(broker.metric("freshq_database_writable").await, 0.0);
    assert_eq!(broker.call("GET", "/health/live", "").await.status, 200);
    postgres.set("default_transaction_read_only", "off").await;
    broker.ready().await;
}

#[tokio::test]
async fn upkeep_goes_on_under_a_publication_of_all_tables() {
    let (postgres, broker) = start_with("[upkeep]\nstatistics_every = '50ms'").await;
    postgres.sql("create publication everything for all tables").await;
    broker.push("q", "p", [1]).await;
    eventually("tallies are folded", async || postgres.sql("select count(*) from freshq.tallies").await == "0").await;

    let without_identity = "select string_agg(relname, ' ') from pg_class c
        where relnamespace = 'freshq'::regnamespace and relkind = 'r' and relreplident <> 'f'
            and not exists (select from pg_index where indrelid = c.oid and indisprimary)";
    assert_eq!(postgres.sql(without_identity).await, "");
}

/// With PostgreSQL's own pauses, vacuum frees less in a second than a busy queue writes.
#[tokio::test]
async fn the_space_of_deleted_messages_is_freed_however_slow_autovacuum_is_set() {
    let postgres = Postgres::start(SLOW_AUTOVACUUM);
    let broker = Broker::start(&postgres.url(), "[upkeep]\nretention_every = '50ms'").await;
    // Otherwise the migration's changes to the catalog would keep all workers busy.
    postgres.sql("vacuum analyze").await;
    let mut random = fastrand::Rng::with_seed(1);
    let incompressible: String = (0..10 << 20).map(|_| random.alphanumeric()).collect();
    broker.push("q", "p", [incompressible]).await;
    let is_large = "select pg_total_relation_size('freshq.segments') > 5e6";
    assert_eq!(postgres.sql(is_large).await, "t");

    broker.configure("q", json!({"retentionSeconds": 1})).await;
    eventually("it is deleted", async || postgres.sql("select count(*) from freshq.segments").await == "0").await;
    postgres.set("autovacuum", "on").await;
    eventually("its space is freed", async || postgres.sql(is_large).await == "f").await;
}
