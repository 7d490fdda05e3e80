use std::ffi::OsString;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use freshq_client::{Message, Outcome, Settings};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::connection::Connection;
use crate::logging::Logging;
use crate::{signals, units};

/// How much of the end of stderr becomes the error.
const ERROR_BYTES: usize = 2000;
/// How long to read on after the command has exited, in case something that it started keeps stderr open.
const LAST_WORDS: Duration = Duration::from_millis(50);

/// Run a command for each message
///
/// The payload is on stdin. FRESHQ_QUEUE, FRESHQ_GROUP, FRESHQ_PARTITION, FRESHQ_MESSAGE_ID, FRESHQ_TRANSACTION_ID,
/// FRESHQ_ATTEMPT, FRESHQ_CREATED_AT and FRESHQ_TRACE_ID are in the environment. Exit 0 completes the message, and
/// anything else fails it with the end of stderr.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  freshq work orders --group billing --autoscale -- python3 bill.py")]
pub(crate) struct Work {
    queue: String,
    #[arg(long)]
    group: String,
    /// A new group begins at the oldest message, and not at the next one
    #[arg(long)]
    from_start: bool,
    /// Run as many commands at once as the group's promise asks for
    #[arg(long)]
    autoscale: bool,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    budgets: BudgetFlags,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Budgets")]
struct BudgetFlags {
    /// Messages in one claim [default: 4]
    #[arg(long)]
    batch_limit: Option<usize>,
    /// Messages claimed and not yet started [default: the batch limit]
    #[arg(long)]
    queue_size: Option<usize>,
    /// Commands at once; with --autoscale, the most [default: 1]
    #[arg(long)]
    concurrency: Option<u32>,
    /// The pause after a claim has failed [default: 500ms]
    #[arg(long, value_parser = units::duration)]
    poll: Option<Duration>,
    /// For one command [default: 30s]
    #[arg(long, value_parser = units::duration)]
    timeout: Option<Duration>,
    /// The longest timeout that the budgets allow for [default: the timeout]
    #[arg(long, value_parser = units::duration)]
    timeout_ceiling: Option<Duration>,
    /// After the timeout, before the command is killed [default: 100ms]
    #[arg(long, value_parser = units::duration)]
    grace: Option<Duration>,
    /// For recording a result [default: 2s]
    #[arg(long, value_parser = units::duration)]
    record_margin: Option<Duration>,
    /// For waiting between claim and start [default: 15s]
    #[arg(long, value_parser = units::duration)]
    queue_margin: Option<Duration>,
    /// `off` takes one lease for the whole budget [default: on]
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    renewal: Option<bool>,
}

impl Work {
    pub(crate) async fn run(self) -> Result<()> {
        self.logging.start();
        let BudgetFlags {
            batch_limit,
            queue_size,
            concurrency,
            poll,
            timeout,
            timeout_ceiling,
            grace,
            record_margin,
            queue_margin,
            renewal,
        } = self.budgets;
        let settings = Settings {
            batch_limit,
            queue_size,
            concurrency,
            poll,
            timeout,
            timeout_ceiling,
            grace,
            record_margin,
            queue_margin,
            renewal,
        };
        settings.resolve()?;
        let cannot_start = format!("cannot start {}", self.command[0].display());
        which::which(&self.command[0]).context(cannot_start.clone())?;

        let client = self.connection.client()?;
        let mut consumer = client.consumer(&self.queue, &self.group).settings(settings);
        if self.from_start {
            tracing::info!("if the group is new, it begins at the oldest message");
            consumer = consumer.from_start();
        } else {
            tracing::info!(
                "if the group is new, it begins at the next message; --from-start would begin at the oldest"
            );
        }
        if self.autoscale {
            if let Err(freshq_client::Error::Refused { message, .. }) = client.promise(&self.queue, &self.group).await {
                tracing::warn!("{message}, so there is nothing to follow until `freshq promise set`");
            }
            consumer = consumer.autoscale();
        }

        let stop = signals::stop_token()?;
        let start_error = Arc::new(OnceLock::new());
        let shared = Arc::new((self.command, stop.clone(), start_error.clone()));
        let handler = move |message| {
            let shared = shared.clone();
            async move {
                let (command, stop, start_error) = &*shared;
                // That is no fault of the message.
                execute(command, &message).await.unwrap_or_else(|error| {
                    start_error.get_or_init(|| error.to_string());
                    stop.cancel();
                    Outcome::Retry(Duration::ZERO)
                })
            }
        };
        let summary = consumer.run(handler, stop.cancelled()).await?;
        tracing::info!(summary.completed, summary.failed, summary.handed_back, summary.stale_ranges, "stopped");
        start_error.get().map_or(Ok(()), |error| Err(anyhow::anyhow!("{cannot_start}: {error}")))
    }
}

/// Kills a command and all that it started, if its handler is dropped.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

async fn execute(command: &[OsString], message: &Message) -> std::io::Result<Outcome> {
    let environment = [
        ("FRESHQ_QUEUE", &message.queue),
        ("FRESHQ_GROUP", &message.consumer_group),
        ("FRESHQ_PARTITION", &message.partition),
        ("FRESHQ_MESSAGE_ID", &message.id),
        ("FRESHQ_TRANSACTION_ID", &message.transaction_id),
        ("FRESHQ_ATTEMPT", &message.attempt.to_string()),
        ("FRESHQ_CREATED_AT", &message.created_at.to_string()),
        ("FRESHQ_TRACE_ID", &message.trace_id.clone().unwrap_or_default()),
    ];
    let mut child = Command::new(&command[0]);
    let mut child = child
        .args(&command[1..])
        .envs(environment)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()?;
    let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let (mut stdin, mut stderr) = child.stdin.take().zip(child.stderr.take()).expect("both are piped");
    let mut last_words = Vec::new();
    let feed = async move { stdin.write_all(format!("{}\n", message.data.get()).as_bytes()).await };
    let status = tokio::select! {
        status = child.wait() => status?,
        _ = async { (tokio::join!(feed, relay(&mut stderr, &mut last_words)), std::future::pending::<()>().await) } => unreachable!(),
    };
    group.0 = None;
    let _ = tokio::time::timeout(LAST_WORDS, relay(&mut stderr, &mut last_words)).await;
    Ok(match String::from_utf8_lossy(&last_words).trim() {
        _ if status.success() => Outcome::Complete,
        "" => Outcome::Fail(status.to_string()),
        words => Outcome::Fail(format!("{status}: {words}")),
    })
}

/// Passes a command's stderr on to ours, and keeps its end.
async fn relay(stderr: &mut (impl AsyncRead + Unpin), end: &mut Vec<u8>) {
    let mut chunk = vec![0; 8192];
    while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
        end.extend(&chunk[..length]);
        end.drain(..end.len().saturating_sub(ERROR_BYTES));
        let _ = std::io::Write::write_all(&mut std::io::stderr(), &chunk[..length]);
    }
}
