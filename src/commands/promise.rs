use std::time::Duration;

use anyhow::{Context, Result, ensure};
use freshq_client::Client;
use freshq_protocol::{GroupReport, PromiseRequest, QUEUE_MODE};

use super::lag::render;
use crate::connection::Common;
use crate::output::Output;
use crate::units;

/// Set, show or withdraw freshness promises
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  freshq promise set timelines fanout --within 5s --max-workers 40")]
pub(crate) enum Promise {
    /// Promise that a group is never more than so far behind
    #[command(after_help = "Example:\n  freshq promise set timelines fanout --within 5s --max-workers 40")]
    Set {
        queue: String,
        /// Without it, the promise is for queue mode
        #[arg(default_value = QUEUE_MODE, hide_default_value = true)]
        group: String,
        /// The longest that a message may wait
        #[arg(long, value_parser = units::duration)]
        within: Duration,
        #[command(flatten)]
        workers: Workers,
        /// Refuse pushes that could not be served in time
        #[arg(long)]
        backpressure: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Show one promise
    #[command(after_help = "Example:\n  freshq promise get timelines fanout --json")]
    Get {
        queue: String,
        #[arg(default_value = QUEUE_MODE, hide_default_value = true)]
        group: String,
        #[command(flatten)]
        common: Common,
    },
    /// Show all promises
    #[command(after_help = "Example:\n  freshq promise list")]
    List(Common),
    /// Withdraw a promise
    #[command(after_help = "Example:\n  freshq promise delete timelines fanout")]
    Delete {
        queue: String,
        #[arg(default_value = QUEUE_MODE, hide_default_value = true)]
        group: String,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Workers {
    /// The fewest workers to ask for [default: 1]
    #[arg(long)]
    min_workers: Option<u32>,
    /// The most workers to ask for [default: 64]
    #[arg(long)]
    max_workers: Option<u32>,
    /// How long a new worker takes to start [default: 0s]
    #[arg(long, value_parser = units::duration)]
    startup: Option<Duration>,
}

impl Workers {
    pub(super) fn is_given(&self) -> bool {
        self.min_workers.or(self.max_workers).is_some() || self.startup.is_some()
    }

    pub(super) fn promise(self, within: Duration, backpressure: bool) -> PromiseRequest {
        PromiseRequest {
            max_lag_seconds: within.as_secs_f64(),
            min_workers: self.min_workers,
            max_workers: self.max_workers,
            startup_seconds: self.startup.map(|startup| startup.as_secs_f64()),
            backpressure: Some(backpressure),
        }
    }
}

impl Promise {
    pub(crate) async fn run(self) -> Result<()> {
        match self {
            Self::Set { queue, group, within, workers, backpressure, common } => {
                let client = common.connection.client()?;
                client.set_promise(&queue, &group, workers.promise(within, backpressure)).await?;
                show_one(&client, &queue, &group, common.output).await
            }
            Self::Get { queue, group, common } => {
                show_one(&common.connection.client()?, &queue, &group, common.output).await
            }
            Self::List(common) => {
                common.output.show(&promised(&common.connection.client()?, None).await?, |all| render(all, None))
            }
            Self::Delete { queue, group, common } => {
                let deleted = common.connection.client()?.delete_promise(&queue, &group).await?;
                ensure!(deleted, "group {group:?} has no promise on queue {queue:?}");
                common.output.show(&serde_json::json!({"deleted": true}), |_| "The promise is withdrawn.".to_owned())
            }
        }
    }
}

async fn promised(client: &Client, only_queue: Option<&str>) -> Result<Vec<GroupReport>> {
    let mut groups = client.group_reports(only_queue).await?;
    groups.retain(|group| group.status.promise.is_some());
    Ok(groups)
}

async fn show_one(client: &Client, queue: &str, group: &str, output: Output) -> Result<()> {
    let report = promised(client, Some(queue)).await?.into_iter().find(|report| report.status.group == group);
    let report = report.with_context(|| format!("group {group:?} has no promise on queue {queue:?}"))?;
    output.show(&report, |report| render(std::slice::from_ref(report), None))
}
