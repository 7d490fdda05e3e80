use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use freshq_local_postgres::Programs;
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::{free_port, run};

/// A durable cluster on loopback. Brokers use the role `app`, which owns its database and is no superuser.
pub(crate) struct Postgres {
    pub(crate) port: u16,
    programs: Programs,
    folder: TempDir,
}

/// Settings under which autovacuum, once it is turned on, comes at once and then pauses for each page.
pub(crate) const SLOW_AUTOVACUUM: &str = "autovacuum = off\nautovacuum_naptime = 1\nautovacuum_max_workers = 16
autovacuum_vacuum_cost_delay = 100\nautovacuum_vacuum_cost_limit = 1";

impl Postgres {
    /// `settings` are lines of postgresql.conf.
    pub(crate) fn start(settings: &str) -> Self {
        let postgres = Self::empty();
        run(postgres
            .program("initdb")
            .args(["-NU", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C"])
            .arg(postgres.data()));
        postgres.configure(&format!("shared_buffers = 32MB\n{settings}"));
        postgres.control(&["start"]);
        let setup = ["-c", "create role app login", "-c", "create database app owner app"];
        run(postgres.client_program("psql").args(setup));
        postgres
    }

    /// A standby that streams from this one.
    pub(crate) fn replica(&self) -> Self {
        let replica = Self::empty();
        run(self.client_program("pg_basebackup").args(["-RN", "--checkpoint=fast", "-D"]).arg(replica.data()));
        replica.configure("");
        replica.control(&["start"]);
        replica
    }

    fn empty() -> Self {
        let folder = tempfile::Builder::new()
            .prefix("freshq-test-")
            .permissions(fs::Permissions::from_mode(0o755))
            .tempdir()
            .unwrap();
        Programs::hand_over(folder.path()).unwrap();
        let programs = Programs::find(None, None).expect("the tests need PostgreSQL 15 or later on this machine");
        Self { port: free_port(), programs, folder }
    }

    /// Its own folder, which is open to all.
    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Takes effect at the next start.
    pub(crate) fn configure(&self, settings: &str) {
        let mut file = fs::File::options().append(true).open(self.data().join("postgresql.conf")).unwrap();
        writeln!(
            file,
            "port = {}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n{settings}",
            self.port
        )
        .unwrap();
    }

    pub(crate) fn program(&self, name: &str) -> Command {
        self.programs.command(name).unwrap()
    }

    pub(crate) fn client_program(&self, name: &str) -> Command {
        let mut command = self.program(name);
        command.args(["-h", "127.0.0.1", "-U", "postgres", "-p", &self.port.to_string()]);
        command
    }

    /// Runs `pg_ctl`.
    pub(crate) fn control(&self, arguments: &[&str]) {
        run(self.program("pg_ctl").arg("-D").arg(self.data()).arg("-l").arg(self.log_file()).args(arguments));
    }

    fn log_file(&self) -> PathBuf {
        self.folder.path().join("log")
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.log_file()).unwrap()
    }

    pub(crate) fn crash(&self) {
        self.control(&["stop", "--mode=immediate"]);
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://app@127.0.0.1:{}/app", self.port)
    }

    pub(crate) async fn connect(&self, role: &str) -> Client {
        let url = format!("postgres://{role}@127.0.0.1:{}/app", self.port);
        let (client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    /// Runs statements as the superuser, and returns the last row's first value.
    pub(crate) async fn sql(&self, statements: &str) -> String {
        let messages = self.connect("postgres").await.simple_query(statements).await.unwrap();
        let value = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        };
        messages.iter().rev().find_map(value).unwrap_or_default()
    }

    /// Runs statements in a transaction that stays open until the client is dropped.
    pub(crate) async fn hold(&self, statements: &str) -> Client {
        let holder = self.connect("postgres").await;
        holder.batch_execute(&format!("begin; {statements}")).await.unwrap();
        holder
    }

    pub(crate) async fn waiting_for_locks(&self) -> u32 {
        self.sql("select count(*) from pg_locks where not granted").await.parse().unwrap()
    }

    pub(crate) async fn set(&self, setting: &str, value: &str) {
        self.sql(&format!("alter system set {setting} = '{value}'")).await;
        self.control(&["reload"]);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.program("pg_ctl").args(["stop", "--mode=immediate", "-D"]).arg(self.data()).output();
    }
}
