//! Long-lived handlers, each of which works on one message at a time. They are started as they are needed.

use std::io;
use std::pin::pin;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use freshq_client::Outcome;
use futures_util::future::join_all;
use parking_lot::Mutex;
use rustix::io::ioctl_fionread;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::{Instant, sleep, timeout};

use super::lines::{line_for, outcome_of};
use super::runner::{Failure, Runner, Running, Started};
use super::traced::Traced;

const LONGEST_ANSWER_BYTES: u64 = 1 << 20;
/// A handler that has had no message for this long is ended, unless it is the last.
const LONGEST_IDLE: Duration = Duration::from_secs(30);
/// From the end of its input until it is killed.
const TIME_TO_EXIT: Duration = Duration::from_secs(2);
/// The end of a handler's output and its exit are heard of at most this far apart.
const EXIT_SPREAD: Duration = Duration::from_millis(500);

pub(super) struct Pool {
    runner: Arc<Runner>,
    /// The one that was used last is on top, so those at the bottom stay idle when there are too many.
    idle: Mutex<Vec<Handler>>,
    /// Whether any handler has answered yet.
    has_worked: AtomicBool,
}

struct Handler {
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    running: Running,
    used_at: Instant,
    /// How much of the last message went into its pipe.
    sent_bytes: usize,
}

impl Pool {
    pub(super) fn new(runner: Arc<Runner>) -> Self {
        Self { runner, idle: Mutex::default(), has_worked: AtomicBool::new(false) }
    }

    pub(super) async fn handle(self: Arc<Self>, traced: Traced) -> Outcome {
        let line = line_for(&traced);
        let message = traced.message;
        if let Some(mut used) = self.take_idle() {
            match used.ask(&line, &message.id, self.runner.timeout).await {
                // It ended between two messages, as one does that limits its own lifetime. That fails neither.
                Err(Failure::Exited(_)) if !used.has_begun_to_read() => {}
                answer => return self.conclude(used, answer).await,
            }
        }
        match Handler::start(&self.runner) {
            Ok(mut new) => match new.ask(&line, &message.id, self.runner.timeout).await {
                // A mistyped script must not turn the whole queue into dead letters.
                Err(failure @ (Failure::Exited(_) | Failure::Other(_)))
                    if !new.has_begun_to_read() && !self.has_worked.load(Relaxed) =>
                {
                    new.running.stderr.end().await;
                    let problem = format!("it failed before it read a message: {}", self.runner.describe(&failure));
                    self.runner.cannot_start(io::Error::other(problem))
                }
                answer => self.conclude(new, answer).await,
            },
            Err(error) => self.runner.cannot_start(error),
        }
    }

    /// It never returns.
    pub(super) async fn keep_trimming(&self) {
        loop {
            sleep(LONGEST_IDLE / 10).await;
            let surplus: Vec<Handler> = {
                let mut idle = self.idle.lock();
                let unused = idle.partition_point(|handler| handler.used_at.elapsed() > LONGEST_IDLE);
                let all_but_one = idle.len().saturating_sub(1);
                idle.drain(..unused.min(all_but_one)).collect()
            };
            join_all(surplus.into_iter().map(Handler::end)).await;
        }
    }

    pub(super) async fn end_all(&self) {
        let all = std::mem::take(&mut *self.idle.lock());
        join_all(all.into_iter().map(Handler::end)).await;
    }

    fn take_idle(&self) -> Option<Handler> {
        loop {
            let handler = self.idle.lock().pop()?;
            if !handler.has_unread_output() {
                return Some(handler);
            }
            // Its next answer could be taken for that of the wrong message.
            tracing::warn!(
                "a handler is replaced, since it printed more than its answer; other output belongs on stderr"
            );
        }
    }

    async fn conclude(&self, mut handler: Handler, answer: Result<Outcome, Failure>) -> Outcome {
        match answer {
            Ok(outcome) => {
                self.has_worked.store(true, Relaxed);
                handler.used_at = Instant::now();
                if !handler.running.status.is_terminated() {
                    self.idle.lock().push(handler);
                }
                outcome
            }
            Err(failure) => self.runner.fail(handler.running, failure).await,
        }
    }
}

impl Handler {
    fn start(runner: &Runner) -> io::Result<Self> {
        let Started { stdin, stdout, running } = runner.start(runner.command().stdout(Stdio::piped()))?;
        let stdout = BufReader::new(stdout.expect("it is piped"));
        Ok(Self { stdin, stdout, running, used_at: Instant::now(), sent_bytes: 0 })
    }

    async fn ask(&mut self, line: &[u8], id: &str, within: Duration) -> Result<Outcome, Failure> {
        self.running.stderr.forget_so_far();
        timeout(within, self.exchange(line, id)).await.unwrap_or(Err(Failure::Silent))
    }

    /// Its exit is watched too, since something that it has started may keep its pipes open.
    async fn exchange(&mut self, line: &[u8], id: &str) -> Result<Outcome, Failure> {
        let Self { stdin, stdout, running, sent_bytes, .. } = self;
        *sent_bytes = 0;
        let mut answered = pin!(async {
            while *sent_bytes < line.len()
                && let Ok(written @ 1..) = stdin.write(&line[*sent_bytes..]).await
            {
                *sent_bytes += written;
            }
            let mut answer = Vec::new();
            let length = stdout.take(LONGEST_ANSWER_BYTES).read_until(b'\n', &mut answer).await.ok()?;
            (length > 0).then(|| outcome_of(&answer, id).map_err(Failure::Other))
        });
        let status = tokio::select! {
            biased;
            answer = &mut answered => match answer {
                Some(answer) => return answer,
                None => timeout(EXIT_SPREAD, &mut running.status).await.ok().and_then(Result::ok),
            },
            status = &mut running.status => match timeout(EXIT_SPREAD, answered).await {
                Ok(Some(answer)) => return answer,
                Ok(None) | Err(_) => status.ok(),
            },
        };
        Err(status.map_or_else(|| Failure::Other("the handler closed its stdout".to_owned()), Failure::Exited))
    }

    /// Whether it has taken any of the last message out of its pipe.
    fn has_begun_to_read(&self) -> bool {
        ioctl_fionread(&self.stdin).unwrap_or(0) < self.sent_bytes as u64
    }

    fn has_unread_output(&self) -> bool {
        !self.stdout.buffer().is_empty() || ioctl_fionread(self.stdout.get_ref()).is_ok_and(|bytes| bytes > 0)
    }

    async fn end(self) {
        let Self { stdin, mut running, .. } = self;
        drop(stdin);
        let _ = timeout(TIME_TO_EXIT, &mut running.status).await;
        running.stderr.end().await;
    }
}
