use std::io::Write;

use anyhow::Result;
use freshq_client::Client;
use freshq_protocol::{AckStatus, PopQuery};
use tokio_util::sync::CancellationToken;

use crate::connection::Connection;
use crate::{signals, units};

const BATCH: u64 = 1000;

/// Print a queue's payloads as JSON Lines
///
/// With --group it consumes for that group. Without, it only watches, through a group of its own that it deletes again.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  freshq tail orders --from-start --limit 10")]
pub(crate) struct Tail {
    queue: String,
    #[arg(long)]
    group: Option<String>,
    /// A new group begins at the oldest message, and not at the next one
    #[arg(long)]
    from_start: bool,
    /// Stop after this many messages
    #[arg(long, value_parser = units::count)]
    limit: Option<u64>,
    /// Print whole messages, with their ids, partitions and times
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Tail {
    pub(crate) async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        let stop = signals::stop_token()?;
        let group = self.group.clone().unwrap_or_else(|| format!("tail-{:08x}", fastrand::u32(..)));
        let outcome = self.follow(&client, &group, &stop).await;
        if self.group.is_none()
            && let Err(error @ freshq_client::Error::Refused { status: 403, .. }) =
                client.delete_group(&self.queue, &group).await
        {
            eprintln!("The group {group} is left behind, and holds back consumed-only retention: {error}");
        }
        outcome
    }

    async fn follow(&self, client: &Client, group: &str, stop: &CancellationToken) -> Result<()> {
        let mut left = self.limit.unwrap_or(u64::MAX);
        while left > 0 {
            let query = PopQuery {
                batch: Some(left.min(BATCH) as i64),
                partitions: Some(0),
                wait: Some(true),
                consumer_group: Some(group.to_owned()),
                subscription_mode: self.from_start.then(|| "all".to_owned()),
                ..PopQuery::default()
            };
            let Some(messages) = stop.run_until_cancelled(client.pop(&self.queue, &query)).await.transpose()? else {
                break;
            };
            let mut lines = String::new();
            for message in &messages {
                let json = if self.json { &serde_json::to_string(message)? } else { message.data.get() };
                // In JSON a line break can only be white space.
                lines += &(json.replace(['\n', '\r'], " ") + "\n");
            }
            let printed = std::io::stdout().write_all(lines.as_bytes());
            let status = if printed.is_ok() { AckStatus::Completed } else { AckStatus::Retry };
            client.ack(messages.iter().map(|message| message.ack(status)).collect()).await?;
            printed?;
            left = left.saturating_sub(messages.len() as u64);
        }
        Ok(())
    }
}
