use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use freshq_protocol::{Purged, QueueControls};
use serde_json::{Value, json};

use super::group::check_exists;
use crate::confirm::Confirm;
use crate::connection::Common;
use crate::group_flag::GroupFlag;
use crate::output::{plain, seconds, table};
use crate::units::{whole_millis, whole_seconds};

/// Set, show, pause, resume, purge or delete a queue
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  freshq queue set mail --unordered --retry-limit 5")]
pub(crate) enum Queue {
    /// Change the options that are given, and create the queue if need be
    #[command(after_help = "Example:\n  freshq queue set mail --unordered --retry-limit 5 --retry-delay 10s")]
    Set {
        queue: String,
        #[command(flatten)]
        options: Box<OptionFlags>,
        #[command(flatten)]
        common: Common,
    },
    /// Show its options, and what is paused
    #[command(after_help = "Example:\n  freshq queue show mail")]
    Show {
        queue: String,
        #[command(flatten)]
        common: Common,
    },
    /// Deliver nothing until it is resumed. Pushes go on
    #[command(after_help = "Example:\n  freshq queue pause mail --group mailers")]
    Pause(Paused),
    /// Deliver again
    #[command(after_help = "Example:\n  freshq queue resume mail")]
    Resume(Paused),
    /// Drop its messages and timers. Groups, options, promises and dead letters stay
    #[command(after_help = "Example:\n  freshq queue purge mail --yes")]
    Purge(QueueToConfirm),
    /// Delete it with its messages, groups and dead letters. Timers and schedules stay
    #[command(after_help = "Example:\n  freshq queue delete mail")]
    Delete(QueueToConfirm),
}

#[derive(clap::Args)]
pub(crate) struct Paused {
    queue: String,
    #[command(flatten)]
    group: GroupFlag,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub(crate) struct QueueToConfirm {
    queue: String,
    #[command(flatten)]
    confirm: Confirm,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub(crate) struct OptionFlags {
    /// Lease, ack and retry each message by itself, so that any number of workers share a partition
    #[arg(long, conflicts_with = "ordered")]
    unordered: bool,
    /// Deliver each partition's messages in order, to one worker at a time
    #[arg(long)]
    ordered: bool,
    /// For a pop that asks for no other
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    lease_time: Option<u64>,
    /// Redeliveries of a failed message
    #[arg(long, value_name = "COUNT")]
    retry_limit: Option<u32>,
    /// The rest before the first of them, which doubles with each failure
    #[arg(long, value_name = "DURATION", value_parser = whole_millis)]
    retry_delay: Option<u64>,
    /// Expired leases after which a message is dead-lettered; 0 for no limit
    #[arg(long, value_name = "COUNT")]
    max_deliveries: Option<u32>,
    /// Whether a message that has used up its retries is kept
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    dead_letter_queue: Option<bool>,
    /// For how long an id counts as a duplicate
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    dedup_window: Option<u64>,
    /// Hold every message for this long
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    delayed_processing: Option<u64>,
    /// Hold a partition until nothing has been pushed to it for this long
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    window_buffer: Option<u64>,
    /// For how long a waiting pop may linger to fill its batch
    #[arg(long, value_name = "DURATION", value_parser = whole_millis)]
    min_pop_wait_time: Option<u64>,
    /// The age at which any message is deleted; 0 for never
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    retention: Option<u64>,
    /// The age at which a message that every group has finished is deleted; 0 for never
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    completed_retention: Option<u64>,
    /// The age at which a waiting message is dead-lettered; 0 for never
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    max_wait_time: Option<u64>,
    /// A worker with several queues serves the highest first
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Pending messages above which pushes are refused; 0 for no limit
    #[arg(long, value_name = "COUNT")]
    max_size: Option<u64>,
}

impl OptionFlags {
    /// Those that are given, by their names in the API.
    fn to_json(&self) -> Value {
        let all = [
            ("ordered", json!((self.ordered || self.unordered).then_some(self.ordered))),
            ("leaseTime", json!(self.lease_time)),
            ("retryLimit", json!(self.retry_limit)),
            ("retryDelay", json!(self.retry_delay)),
            ("maxDeliveries", json!(self.max_deliveries)),
            ("deadLetterQueue", json!(self.dead_letter_queue)),
            ("dedupWindowSeconds", json!(self.dedup_window)),
            ("delayedProcessing", json!(self.delayed_processing)),
            ("windowBuffer", json!(self.window_buffer)),
            ("minPopWaitTime", json!(self.min_pop_wait_time)),
            ("retentionSeconds", json!(self.retention)),
            ("completedRetentionSeconds", json!(self.completed_retention)),
            ("maxWaitTimeSeconds", json!(self.max_wait_time)),
            ("priority", json!(self.priority)),
            ("maxSize", json!(self.max_size)),
        ];
        all.into_iter().filter(|(_, value)| !value.is_null()).collect()
    }
}

impl Queue {
    pub(crate) async fn run(self) -> Result<()> {
        match self {
            Self::Set { queue, options, common } => {
                let controls = common.connection.client()?.set_options(&queue, &options.to_json()).await?;
                common.output.show(&controls, |controls| summary(&queue, controls))
            }
            Self::Show { queue, common } => {
                let controls = common.connection.client()?.controls(&queue).await?;
                common
                    .output
                    .show(&controls, |controls| format!("{}\n\n{}", summary(&queue, controls), options(controls)))
            }
            Self::Pause(Paused { queue, group, common }) => {
                let client = common.connection.client()?;
                if let Some(group) = group.name() {
                    check_exists(&client, &queue, group).await?;
                }
                let controls = client.pause(&queue, group.name()).await?;
                common.output.show(&controls, |controls| summary(&queue, controls))
            }
            Self::Resume(Paused { queue, group, common }) => {
                let controls = common.connection.client()?.resume(&queue, group.name()).await?;
                common.output.show(&controls, |controls| summary(&queue, controls))
            }
            Self::Purge(QueueToConfirm { queue, confirm, common }) => {
                confirm.ask(&format!("drop all messages and timers of queue {queue:?}"))?;
                let dropped = |&Purged { messages, timers, .. }: &Purged| {
                    format!("Dropped {messages} retained and {timers} delayed messages.")
                };
                common.output.show(&common.connection.client()?.purge(&queue).await?, dropped)
            }
            Self::Delete(QueueToConfirm { queue, confirm, common }) => {
                confirm.ask(&format!("delete queue {queue:?} with all its messages, groups and dead letters"))?;
                ensure!(common.connection.client()?.delete_queue(&queue).await?, "there is no queue named {queue:?}");
                common.output.show(&json!({"deleted": true}), |_| "The queue is deleted.".to_owned())
            }
        }
    }
}

fn summary(queue: &str, controls: &QueueControls) -> String {
    let order = if controls.options.ordered { "ordered" } else { "unordered" };
    let flow = if controls.paused { "paused" } else { "delivering" };
    let groups = controls.paused_groups.iter().map(|group| format!(" Group {group:?} is paused."));
    let options = &controls.options.options;
    let ages = [("Messages", options.expiry()), ("Completed messages", options.consumed_expiry())];
    let deletions =
        ages.iter().filter_map(|(which, age)| Some(format!(" {which} are deleted after {}.", seconds((*age)?.into()))));
    plain(&format!("Queue {queue:?} is {order} and {flow}.{}", groups.chain(deletions).collect::<String>()))
}

fn options(controls: &QueueControls) -> String {
    let options = json!(controls.options);
    let rows = options.as_object().into_iter().flatten().map(|(name, value)| [name.clone(), value.to_string()]);
    table(["OPTION", "VALUE"], rows, "")
}
