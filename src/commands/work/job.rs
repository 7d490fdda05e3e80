//! Runs the command for one message, and says what its ending means.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use freshq_client::{Message, Outcome};
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::ChildStderr;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::children::{Child, Children};

/// How much of the end of stderr becomes the error.
const ERROR_BYTES: usize = 2000;
/// How long to read on after the command has exited, in case something that it started keeps stderr open.
const WAIT_FOR_STDERR: Duration = Duration::from_millis(50);
/// A platform signals processes one after another, so the worker's own signal may come this much later.
const SIGNAL_SPREAD: Duration = Duration::from_millis(500);
/// A shell reports a command that a signal has ended by this plus the signal's number.
const SIGNALLED: i32 = 128;

pub(super) struct Jobs {
    pub(super) command: Vec<OsString>,
    pub(super) timeout: Duration,
    pub(super) children: Arc<Children>,
    pub(super) stop: CancellationToken,
    /// Why the command could not be started, if so. That stops the worker.
    pub(super) start_error: OnceLock<io::Error>,
}

struct Ending {
    /// None if it has timed out.
    status: Option<ExitStatus>,
    stderr_tail: String,
}

impl Jobs {
    pub(super) async fn handle(self: Arc<Self>, message: Message) -> Outcome {
        const HAND_BACK: Outcome = Outcome::Retry(Duration::ZERO);
        let Ending { status, stderr_tail } = match self.execute(&message).await {
            Ok(ending) => ending,
            // That is no fault of the message.
            Err(error) => {
                self.start_error.get_or_init(|| error);
                self.stop.cancel();
                return HAND_BACK;
            }
        };
        let failure = match status {
            Some(status) if status.success() => return Outcome::Complete,
            Some(status) if self.was_stopped_with_the_worker(status).await => return HAND_BACK,
            Some(status) => status.to_string(),
            None => format!("the handler timed out after {:?}", self.timeout),
        };
        Outcome::Fail(if stderr_tail.is_empty() { failure } else { format!("{failure}: {stderr_tail}") })
    }

    /// A command that catches the signal may exit with any status, so every failure during a stop counts.
    async fn was_stopped_with_the_worker(&self, status: ExitStatus) -> bool {
        let signal = status.signal().or(status.code().map(|code| code - SIGNALLED));
        if [Signal::TERM, Signal::INT].iter().any(|stopping| signal == Some(stopping.as_raw())) {
            let _ = timeout(SIGNAL_SPREAD, self.stop.cancelled()).await;
        }
        self.stop.is_cancelled()
    }

    /// After the grace, or when the lease is lost, the consumer drops this future, which kills the command.
    async fn execute(&self, message: &Message) -> io::Result<Ending> {
        let Child { mut stdin, stderr, mut status, mut group } = self.children.spawn(&mut self.command_for(message))?;
        let payload = format!("{}\n", message.data.get());
        let _feeding = AbortOnDropHandle::new(tokio::spawn(async move { stdin.write_all(payload.as_bytes()).await }));
        let end_of_stderr = Arc::<Mutex<Vec<u8>>>::default();
        // It is not aborted, since what a successful command has left running may go on writing.
        let relaying = tokio::spawn(relay(stderr, end_of_stderr.clone()));

        let in_time = timeout(self.timeout, &mut status).await.ok().transpose().map_err(io::Error::other)?;
        if in_time.is_none() {
            group.signal(Signal::TERM);
            let _ = status.await;
        }
        // What a failed command has left running must not meet the next attempt.
        group.is_spared = in_time.is_some_and(|status| status.success());
        drop(group);
        let _ = timeout(WAIT_FOR_STDERR, relaying).await;
        let stderr_tail = String::from_utf8_lossy(&end_of_stderr.lock()).trim().to_owned();
        Ok(Ending { status: in_time, stderr_tail })
    }

    fn command_for(&self, message: &Message) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs([
            ("FRESHQ_QUEUE", &message.queue),
            ("FRESHQ_GROUP", &message.consumer_group),
            ("FRESHQ_PARTITION", &message.partition),
            ("FRESHQ_MESSAGE_ID", &message.id),
            ("FRESHQ_TRANSACTION_ID", &message.transaction_id),
            ("FRESHQ_ATTEMPT", &message.attempt.to_string()),
            ("FRESHQ_CREATED_AT", &message.created_at.to_string()),
            ("FRESHQ_TRACE_ID", &message.trace_id.clone().unwrap_or_default()),
        ]);
        command
    }
}

/// Passes a command's stderr on to ours, and keeps its end. If nobody reads ours, only the command waits.
async fn relay(mut stderr: ChildStderr, end: Arc<Mutex<Vec<u8>>>) {
    let mut ours = tokio::io::stderr();
    let mut chunk = vec![0; 8192];
    while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
        {
            let mut end = end.lock();
            end.extend(&chunk[..length]);
            let excess = end.len().saturating_sub(ERROR_BYTES);
            end.drain(..excess);
        }
        let _ = ours.write_all(&chunk[..length]).await;
        let _ = ours.flush().await;
    }
}
