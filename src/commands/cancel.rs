use anyhow::{Result, bail};

use crate::connection::Common;

/// Withdraw a delayed message, or one that waits in an unordered queue
///
/// It fails if there is no such message, or if it is too late.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  freshq cancel mail reminder-42")]
pub(crate) struct Cancel {
    queue: String,
    /// The message's transaction id, or a timer's key
    id: String,
    /// Needed only if the id is used in several partitions
    #[arg(long)]
    partition: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Cancel {
    pub(crate) async fn run(self) -> Result<()> {
        let reply = self.common.connection.client()?.cancel(&self.queue, &self.id, self.partition.as_deref()).await?;
        if reply.ok || self.common.output.json {
            self.common.output.show(&reply, |_| "The message is cancelled.".to_owned())?;
        }
        match reply.reason {
            Some(reason) => bail!("{:?} was not cancelled: {reason}", self.id),
            None => Ok(()),
        }
    }
}
