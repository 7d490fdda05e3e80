//! Starts the user's command, and says what it means for a message if that ends badly.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use freshq_client::Outcome;
use freshq_traces::Tracer;
use rustix::process::Signal;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::stderr::Stderr;
use crate::processes::{Child, Children, ProcessGroup};

/// A platform signals processes one after another, so the worker's own signal may come this much later.
const SIGNAL_SPREAD: Duration = Duration::from_millis(500);
/// A shell reports a command that a signal has ended by this plus the signal's number.
const SIGNALLED: i32 = 128;
const HAND_BACK: Outcome = Outcome::Retry(Duration::ZERO);

pub(super) struct Runner {
    pub(super) command: Vec<OsString>,
    pub(super) timeout: Duration,
    pub(super) children: Arc<Children>,
    pub(super) tracer: Option<Tracer>,
    pub(super) stop: CancellationToken,
    /// Why the command could not be started, if so. That stops the worker.
    pub(super) start_error: OnceLock<io::Error>,
}

/// Dropping it kills it. The consumer does that after the grace, or when the lease is lost.
pub(super) struct Running {
    pub(super) stderr: Stderr,
    pub(super) status: oneshot::Receiver<ExitStatus>,
    pub(super) group: ProcessGroup,
}

pub(super) struct Started {
    pub(super) stdin: ChildStdin,
    /// None unless it was asked for.
    pub(super) stdout: Option<ChildStdout>,
    pub(super) running: Running,
}

/// How a command has failed its message.
pub(super) enum Failure {
    Exited(ExitStatus),
    TimedOut,
    /// The same for one that was to answer.
    Silent,
    Other(String),
}

impl Runner {
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).stdin(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(super) fn start(&self, command: &mut Command) -> io::Result<Started> {
        let Child { pipes, status, group } = self.children.spawn(command)?;
        let (stdin, stderr) = pipes.stdin.zip(pipes.stderr).expect("both are piped");
        Ok(Started {
            stdin: ChildStdin::from_std(stdin)?,
            stdout: pipes.stdout.map(ChildStdout::from_std).transpose()?,
            running: Running { stderr: Stderr::relay(ChildStderr::from_std(stderr)?), status, group },
        })
    }

    /// That is no fault of the message.
    pub(super) fn cannot_start(&self, error: io::Error) -> Outcome {
        if !self.stop.is_cancelled() {
            self.start_error.get_or_init(|| error);
        }
        self.stop.cancel();
        HAND_BACK
    }

    /// What the command has left running is killed first, so that it does not meet the next attempt.
    pub(super) async fn fail(&self, Running { mut group, status, stderr }: Running, failure: Failure) -> Outcome {
        if let Failure::TimedOut | Failure::Silent = failure {
            group.signal(Signal::TERM);
            if !status.is_terminated() {
                let _ = status.await;
            }
        }
        drop(group);
        let stderr = stderr.end().await;
        if let Failure::Exited(status) = failure
            && self.was_stopped_with_the_worker(status).await
        {
            return HAND_BACK;
        }
        let error = self.describe(&failure);
        Outcome::Fail(if stderr.is_empty() { error } else { format!("{error}: {stderr}") })
    }

    pub(super) fn describe(&self, failure: &Failure) -> String {
        match failure {
            Failure::Exited(status) if status.success() => "the handler exited without an answer".to_owned(),
            Failure::Exited(status) => status.to_string(),
            Failure::TimedOut => format!("the handler timed out after {:?}", self.timeout),
            Failure::Silent => format!("the handler timed out after {:?}, or did not flush its answer", self.timeout),
            Failure::Other(error) => error.clone(),
        }
    }

    /// A command that catches the signal may exit with any status, so every failure during a stop counts.
    async fn was_stopped_with_the_worker(&self, status: ExitStatus) -> bool {
        let signal = status.signal().or(status.code().map(|code| code - SIGNALLED));
        if [Signal::TERM, Signal::INT].iter().any(|stopping| signal == Some(stopping.as_raw())) {
            let _ = timeout(SIGNAL_SPREAD, self.stop.cancelled()).await;
        }
        self.stop.is_cancelled()
    }
}
