use std::ops::Deref;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{Api, eventually, file, free_port};

/// The binary, without the settings of whoever runs the tests.
pub(crate) fn freshq(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_freshq"));
    let is_setting =
        |name: &str| ["FRESHQ_", "PG", "OTEL_", "TRACEPARENT"].iter().any(|prefix| name.starts_with(prefix));
    let own = std::env::vars().map(|(name, _)| name).filter(|name| is_setting(name) && name != "FRESHQ_POSTGRES_BIN");
    own.for_each(|name| _ = command.env_remove(name));
    command.args(arguments).env_remove("RUST_LOG");
    command
}

/// A program that is killed at the end of its test. If the test fails, its output is shown.
pub(crate) struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        let output = file("");
        let sink = || std::fs::File::options().append(true).open(&output).unwrap();
        let child = command
            .stdout(sink())
            .stderr(sink())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { child, output }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.output).unwrap()).into_owned()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub(crate) async fn has_printed(&self, text: &str) {
        eventually(&format!("it has printed {text:?}"), async || self.output().contains(text)).await;
    }

    pub(crate) async fn ended(&mut self) -> ExitStatus {
        eventually("the process ends", async || self.has_ended()).await;
        self.child.wait().unwrap()
    }

    pub(crate) async fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.ended().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("output of process {}:\n{}", self.id(), self.output());
        }
    }
}

pub(crate) struct Broker {
    pub(crate) process: Process,
    api: Api,
    command: Command,
    _config: NamedTempFile,
}

impl Deref for Broker {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Broker {
    /// `config` is the text of its config file.
    pub(crate) async fn start(database_url: &str, config: &str) -> Self {
        Self::start_in(&[], database_url, config).await
    }

    /// With these variables in its environment.
    pub(crate) async fn start_in(variables: &[(&str, &str)], database_url: &str, config: &str) -> Self {
        let mut command = freshq(&["serve", "--database-url", database_url]);
        command.envs(variables.iter().copied());
        let mut broker = Self::launch(command, config);
        broker.ready().await;
        broker
    }

    pub(crate) fn launch(mut command: Command, config: &str) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let config = file(config);
        command.args(["--listen", &address, "--config"]).arg(config.path());
        Self {
            process: Process::start(&mut command),
            api: Api::new(format!("http://{address}")),
            command,
            _config: config,
        }
    }

    pub(crate) async fn ready(&mut self) {
        eventually("the broker is healthy", async || {
            assert!(!self.process.has_ended(), "the broker has exited");
            self.api.try_call("GET", "/health", "").await.is_ok_and(|reply| reply.status == 200)
        })
        .await;
    }

    /// On the same port.
    pub(crate) async fn restart(&mut self, signal: Signal) {
        self.process.stop(signal).await;
        self.start_again().await;
    }

    /// After it has been stopped.
    pub(crate) async fn start_again(&mut self) {
        self.process = Process::start(&mut self.command);
        self.ready().await;
    }

    /// A subcommand that talks to this broker.
    pub(crate) fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = freshq(arguments);
        command.env("FRESHQ_URL", &self.url);
        command
    }
}
