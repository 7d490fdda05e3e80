use anyhow::{Result, bail};
use freshq_freshness::words::group_name;
use freshq_protocol::{FoundMessage, GroupHandling};

use crate::connection::Common;
use crate::output::{indented, plain, plain_lines};

/// Show a message, and what each group has done with it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  freshq find orders order-7")]
pub(crate) struct Find {
    queue: String,
    /// The transactionId that it was pushed with, which is not its id
    id: String,
    /// Look only here, which is quicker in a large queue
    #[arg(long)]
    partition: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Find {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { queue, id, partition, common } = self;
        let client = common.connection.client()?;
        let found = client.find(&queue, &id, partition.as_deref()).await?;
        if !found.is_empty() {
            return common.output.show(&found, |found| found.iter().map(render).collect::<Vec<_>>().join("\n\n"));
        }
        if let Ok(Some(timer)) = client.timer(&queue, &id).await {
            bail!("{id:?} has not entered queue {queue:?} yet: it is delayed until {}", timer.deliver_at);
        }
        // This fails if it is the queue that is missing.
        client.controls(&queue).await?;
        bail!("queue {queue:?} has no message whose transactionId is {id:?}, or retention has deleted it")
    }
}

fn render(message: &FoundMessage) -> String {
    let FoundMessage { transaction_id, queue, partition, created_at, .. } = message;
    let mut lines = vec![
        plain(&format!("{transaction_id} in {queue} / {partition}, created at {created_at}")),
        plain_lines(message.data.get()),
        String::new(),
    ];
    lines.extend(message.consumer_groups.iter().map(describe));
    if message.consumer_groups.is_empty() {
        lines.push("No group reads this queue yet.".to_owned());
    }
    lines.join("\n")
}

fn describe(handling: &GroupHandling) -> String {
    let GroupHandling { group, state, attempts, .. } = handling;
    let until = handling.until.map(|time| format!(" until {time}")).unwrap_or_default();
    let mut text = format!("{}: {state}{until}; attempts: {attempts}", plain(group_name(group)));
    if let Some((error, time)) = handling.last_error.as_ref().zip(handling.failed_at) {
        text += &format!("; last error, at {time}:\n{}", indented(error));
    }
    text
}
