use std::time::Duration;

use anyhow::{Result, ensure};
use freshq_protocol::{GroupStatus, PromiseRequest};

use super::lag::render;
use crate::connection::Common;
use crate::units;

/// Set, show or withdraw freshness promises
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  freshq promise set timelines fanout --within 5s --max-workers 40")]
pub(crate) enum Promise {
    /// Promise that a group is never more than so far behind
    #[command(after_help = "Example:\n  freshq promise set timelines fanout --within 5s --max-workers 40")]
    Set {
        queue: String,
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
        let one = |status: &GroupStatus| render(std::slice::from_ref(status), None);
        match self {
            Self::Set { queue, group, within, workers, backpressure, common } => {
                let promise = workers.promise(within, backpressure);
                common.output.show(&common.connection.client()?.set_promise(&queue, &group, promise).await?, one)
            }
            Self::Get { queue, group, common } => {
                common.output.show(&common.connection.client()?.promise(&queue, &group).await?, one)
            }
            Self::List(common) => {
                common.output.show(&common.connection.client()?.promises().await?, |all| render(all, None))
            }
            Self::Delete { queue, group, common } => {
                let deleted = common.connection.client()?.delete_promise(&queue, &group).await?;
                ensure!(deleted, "group {group:?} has no promise on queue {queue:?}");
                common.output.show(&serde_json::json!({"deleted": true}), |_| "The promise is withdrawn.".to_owned())
            }
        }
    }
}
