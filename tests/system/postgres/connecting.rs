//! A connection string and its environment mean to a broker what they mean to `psql`.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use freshq_local_postgres::Programs;

use super::{refusal, works};
use crate::support::{Broker, Postgres, encode, freshq, run};

const PASSWORD: &str = r"p@ss:w/rd?%#&\ é";

/// It has a Unix socket in its folder, and asks `app` for a password.
async fn with_password() -> Postgres {
    let postgres = Postgres::start("");
    postgres.sql(&format!("alter role app password '{PASSWORD}'")).await;
    let rules = "host all postgres all trust\nhost all app all scram-sha-256\nlocal all app scram-sha-256\n";
    fs::write(postgres.data().join("pg_hba.conf"), rules).unwrap();
    postgres.configure(&format!("unix_socket_directories = '{}'", postgres.folder().display()));
    postgres.control(&["restart"]);
    postgres
}

fn write_at_home(postgres: &Postgres, name: &str, text: &str, mode: u32) {
    let path = postgres.folder().join(name);
    fs::write(&path, text).unwrap();
    fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
    Programs::hand_over(&path).unwrap();
}

#[tokio::test]
async fn a_broker_connects_wherever_psql_does() {
    let postgres = with_password().await;
    let port = &postgres.port.to_string();
    let home = postgres.folder().to_str().unwrap();
    let escaped = PASSWORD.replace('\\', r"\\");
    write_at_home(&postgres, "passwords", &format!("*:{port}:app:app:{}\n", escaped.replace(':', r"\:")), 0o600);
    let service =
        format!("[other]\nport=1\n\n[queue]\n# ours\nhost=127.0.0.1\nport={port}\nuser=app\n[last]\nuser=x\n");
    write_at_home(&postgres, "services", &service, 0o600);
    let [passwords, services] = ["passwords", "services"].map(|name| format!("{home}/{name}"));
    let login = format!("app:{}", encode(PASSWORD));
    let harmless = "target_session_attrs=primary&gssencmode=disable&keepalives_count=3&client_encoding=UTF8";

    let cases: [(String, &[(&str, &str)]); _] = [
        (format!("postgresql://{login}@localhost:{port}?{harmless}"), &[("PGPORT", "1")]),
        (format!("postgres://{login}@/app?host={home}&port={port}&sslmode=require"), &[]),
        (format!("hostaddr=127.0.0.1 port = {port} user=app password='{escaped}'"), &[]),
        ("postgres:///app".into(), &[("PGHOST", home), ("PGPORT", port), ("PGUSER", "app"), ("PGPASSWORD", PASSWORD)]),
        ("postgres://app@127.0.0.1".into(), &[("PGPORT", port), ("PGPASSFILE", &passwords), ("PGPASSWORD", "")]),
        ("service=queue".into(), &[("PGSERVICEFILE", &services), ("PGUSER", "other"), ("PGPASSWORD", PASSWORD)]),
    ];
    for (text, variables) in cases {
        let mut psql = postgres.program("psql");
        psql.envs(variables.iter().copied()).args(["-wAtc", "select current_user", &text]);
        assert_eq!(run(&mut psql), "app\n", "{text}");
        Broker::start_in(variables, &text, "").await.push("q", "p", [1]).await;
    }
}

#[tokio::test]
async fn the_password_file_is_read_again_for_each_connection_unless_others_can_read_it() {
    let postgres = with_password().await;
    let home = [("HOME", postgres.folder().to_str().unwrap())];
    postgres.sql("alter role app password 'first'").await;
    write_at_home(&postgres, ".pgpass", "*:*:*:*:first", 0o644);
    assert!(refusal(&home, &postgres.url()).contains("chmod 600"));

    write_at_home(&postgres, ".pgpass", "*:*:*:*:first", 0o600);
    let mut broker = Broker::start_in(&home, &postgres.url(), "").await;
    postgres.sql("alter role app password 'second'").await;
    write_at_home(&postgres, ".pgpass", "*:*:*:*:second", 0o600);
    postgres.control(&["restart"]);
    broker.ready().await;
}

#[tokio::test]
async fn hosts_that_never_answer_are_passed() {
    let postgres = Postgres::start("");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_address = silent.local_addr().unwrap();
    works(&format!("postgres://app@{silent_address},127.0.0.1:{}/app", postgres.port), "q").await;
    let complaint = refusal(&[], &format!("postgres://app@{silent_address}/app?connect_timeout=1"));
    assert!(complaint.contains("no answer within 1 s"), "{complaint}");
}

#[tokio::test]
async fn the_private_database_ignores_the_variables_for_another() {
    let folder = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempdir().unwrap();
    let mut command = freshq(&["serve", "--data-dir", folder.path().to_str().unwrap()]);
    command.envs([("PGHOST", "127.0.0.1"), ("PGPORT", "1"), ("PGCHANNELBINDING", "require")]);
    let mut broker = Broker::launch(command, "");
    broker.ready().await;
    assert!(broker.process.output().contains("--database-url postgres://"));
    broker.process.stop(rustix::process::Signal::TERM).await;
}
