use anyhow::{Result, ensure};
use freshq_client::Client;
use freshq_protocol::{SeekRequest, Time};
use serde_json::json;

use crate::confirm::Confirm;
use crate::connection::Common;

/// Move or delete a consumer group
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  freshq group seek orders billing --to-start")]
pub(crate) enum Group {
    /// Skip messages, or read them again
    #[command(after_help = "Example:\n  freshq group seek orders billing --to 2026-01-31T12:00:00Z")]
    Seek {
        #[command(flatten)]
        chosen: Chosen,
        #[command(flatten)]
        target: Target,
    },
    /// Forget where it stands on a queue, and its promise
    #[command(after_help = "Example:\n  freshq group delete orders billing --yes")]
    Delete(Chosen),
}

#[derive(clap::Args)]
pub(crate) struct Chosen {
    queue: String,
    group: String,
    #[command(flatten)]
    confirm: Confirm,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(next_help_heading = "Where to")]
pub(crate) struct Target {
    /// The first message from this time on. Without a zone it is in UTC
    #[arg(long, value_name = "TIME")]
    to: Option<Time>,
    /// The oldest message that is retained
    #[arg(long)]
    to_start: bool,
    /// Past all that waits
    #[arg(long)]
    to_end: bool,
}

impl Group {
    pub(crate) async fn run(self) -> Result<()> {
        match self {
            Self::Seek { chosen: Chosen { queue, group, confirm, common }, target } => {
                let timestamp = target.to.or(target.to_start.then_some(Time::EPOCH));
                let effect = if target.to_end { "skip all that waits" } else { "skip or repeat messages" };
                confirm.ask(&format!("make group {group:?} {effect} in queue {queue:?}"))?;
                let to = SeekRequest { to_end: target.to_end.then_some(true), timestamp };
                let client = common.connection.client()?;
                check_exists(&client, &queue, &group).await?;
                client.seek(&queue, &group, to).await?;
                common.output.show(&json!({"moved": true}), |_| "The group has moved.".to_owned())
            }
            Self::Delete(Chosen { queue, group, confirm, common }) => {
                confirm.ask(&format!("delete group {group:?} from queue {queue:?}, with its promise"))?;
                let client = common.connection.client()?;
                check_exists(&client, &queue, &group).await?;
                client.delete_group(&queue, &group).await?;
                common.output.show(&json!({"deleted": true}), |_| "The group is deleted.".to_owned())
            }
        }
    }
}

/// The broker would create a group for a misspelt name, which would then hold back retention. Queue mode is not always
/// listed.
pub(super) async fn check_exists(client: &Client, queue: &str, group: &str) -> Result<()> {
    let is_listed = client.lag(Some(queue)).await?.iter().any(|status| status.group == group);
    ensure!(is_listed || group == freshq_protocol::QUEUE_MODE, "queue {queue:?} has no group named {group:?}");
    Ok(())
}
