mod lines;
mod once;
mod persistent;
mod runner;
mod stderr;
mod traced;

use std::ffi::OsString;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use freshq_client::{Client, Consumer, Error, Settings, Summary};
use freshq_protocol::QUEUE_MODE;
use freshq_traces::Exporter;
use tokio::time::sleep;

use self::persistent::Pool;
use self::runner::Runner;
use crate::connection::Connection;
use crate::group_flag::GroupFlag;
use crate::logging::Logging;
use crate::processes::Children;
use crate::{signals, units};

/// Run a command for each message
///
/// The payload is on stdin. FRESHQ_QUEUE, FRESHQ_GROUP, FRESHQ_PARTITION, FRESHQ_MESSAGE_ID, FRESHQ_TRANSACTION_ID,
/// FRESHQ_ATTEMPT, FRESHQ_CREATED_AT and FRESHQ_TRACE_ID are in the environment, and TRACEPARENT if it has one. Exit 0
/// completes the message, and anything else fails it with the end of stderr.
///
/// With --persistent, the command stays. In place of all that, it reads each message as a line of JSON, with the payload
/// in "data". It answers {"id": ID, "status": "completed"} or {"id": ID, "status": "failed", "error": "why"} in a line.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  freshq work orders --group billing --autoscale --persistent -- python3 bill.py\n  \
    freshq work urgent,bulk --group mailers --concurrency 8 -- ./send-mail"
)]
#[command(group = GroupFlag::requirement())]
pub(crate) struct Work {
    /// One queue, or several with commas between, which are served by their priority
    queue: String,
    #[command(flatten)]
    group: GroupFlag,
    /// A new group begins at the oldest message, and not at the next one
    #[arg(long)]
    from_start: bool,
    /// Run as many commands at once as the group's promise asks for
    #[arg(long)]
    autoscale: bool,
    /// Keep the command running, and give it one message after another
    #[arg(long)]
    persistent: bool,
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
    /// The most messages in one claim [default: 4]
    #[arg(long)]
    batch_limit: Option<usize>,
    /// The most messages claimed and not yet started [default: the batch limit]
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
    /// From SIGTERM at the timeout to SIGKILL [default: 100ms]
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

impl From<BudgetFlags> for Settings {
    fn from(flags: BudgetFlags) -> Self {
        Self {
            batch_limit: flags.batch_limit,
            queue_size: flags.queue_size,
            concurrency: flags.concurrency,
            poll: flags.poll,
            timeout: flags.timeout,
            timeout_ceiling: flags.timeout_ceiling,
            grace: flags.grace,
            record_margin: flags.record_margin,
            queue_margin: flags.queue_margin,
            renewal: flags.renewal,
        }
    }
}

impl Work {
    pub(crate) async fn run(self) -> Result<()> {
        let _log = self.logging.start_without_blocking();
        let group = self.group.name().unwrap_or(QUEUE_MODE);
        let settings = Settings::from(self.budgets);
        let budgets = settings.resolve()?;
        let cannot_start = format!("cannot start {}", self.command[0].display());
        which::which(&self.command[0]).context(cannot_start.clone())?;

        let stop = signals::stop_token()?;
        let client = self.connection.client()?;
        let Some(queues) = stop.run_until_cancelled(queues_in(&client, &self.queue, budgets.poll)).await else {
            return Ok(());
        };
        let mut consumer = client.consumer(queues[0], group).settings(settings);
        for queue in &queues[1..] {
            consumer = consumer.and_queue(queue);
        }
        if self.from_start || group == QUEUE_MODE {
            tracing::info!("if the group is new, it begins at the oldest message");
            consumer = consumer.from_start();
        } else {
            tracing::info!(
                "if the group is new, it begins at the next message; --from-start would begin at the oldest"
            );
        }
        if self.autoscale {
            warn_of_missing_promises(&client, &queues, group).await;
            consumer = consumer.autoscale();
        }

        let exporter = Exporter::start("freshq-work").await;
        let runner = Arc::new(Runner {
            tracer: exporter.as_ref().map(Exporter::tracer),
            command: self.command,
            timeout: budgets.timeout,
            children: Children::start().context("cannot start the process that guards the commands")?,
            stop: stop.clone(),
            start_error: OnceLock::new(),
        });
        let summary = match self.persistent {
            true => run_persistent(consumer, runner.clone()).await?,
            false => run_each_once(consumer, runner.clone()).await?,
        };
        if let Some(exporter) = exporter {
            exporter.stop().await;
        }
        tracing::info!(summary.completed, summary.failed, summary.handed_back, summary.stale_ranges, "stopped");
        runner.start_error.get().map_or(Ok(()), |error| Err(anyhow::anyhow!("{cannot_start}: {error}")))
    }
}

async fn run_each_once(consumer: Consumer, runner: Arc<Runner>) -> Result<Summary> {
    let stopped = runner.stop.clone().cancelled_owned();
    let handler = move |message| {
        let runner = runner.clone();
        traced::run(runner.tracer.clone(), message, |traced| once::handle(runner, traced))
    };
    Ok(consumer.run(handler, stopped).await?)
}

async fn run_persistent(consumer: Consumer, runner: Arc<Runner>) -> Result<Summary> {
    let stopped = runner.stop.clone().cancelled_owned();
    let pool = Arc::new(Pool::new(runner.clone()));
    let shared = pool.clone();
    let handler = move |message| {
        let pool = shared.clone();
        traced::run(runner.tracer.clone(), message, |traced| pool.handle(traced))
    };
    let summary = tokio::select! {
        summary = consumer.run(handler, stopped) => summary,
        () = pool.keep_trimming() => unreachable!("trimming never ends"),
    };
    pool.end_all().await;
    Ok(summary?)
}

/// A queue's own name may have a comma in it. If there is such a queue, that one is meant.
async fn queues_in<'a>(client: &Client, list: &'a str, poll: Duration) -> Vec<&'a str> {
    while list.contains(',') {
        match client.controls(list).await {
            Err(error) if error.is_transient() => {
                tracing::warn!(%error, "cannot look the queues up, and will keep trying");
                sleep(poll).await;
            }
            // A broker of release 1 has no such route, and takes only one queue.
            Err(Error::Refused { code, .. }) if code != "no_such_route" => {
                return list.split(',').map(str::trim).collect();
            }
            _ => break,
        }
    }
    vec![list]
}

async fn warn_of_missing_promises(client: &Client, queues: &[&str], group: &str) {
    for queue in queues {
        if let Err(Error::Refused { message, .. }) = client.promise(queue, group).await {
            tracing::warn!("{message}, so there is nothing to follow until `freshq promise set`");
        }
    }
}
