use anyhow::Result;
use freshq_protocol::{PendingTimer, TimerPage};

use crate::connection::Common;
use crate::output::{plain, table};

/// List a queue's delayed messages and timers, a hundred at a time
#[derive(clap::Args)]
#[command(after_help = "Example:\n  freshq timers mail")]
pub(crate) struct Timers {
    queue: String,
    /// Begin after this id or key
    #[arg(long, value_name = "KEY")]
    after: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Timers {
    pub(crate) async fn run(self) -> Result<()> {
        let page = self.common.connection.client()?.timers(&self.queue, self.after.as_deref()).await?;
        self.common.output.show(&page, render)
    }
}

fn render(page: &TimerPage) -> String {
    let row = |timer: &PendingTimer| [timer.timer_key.clone(), timer.partition.clone(), timer.deliver_at.to_string()];
    let more = page.next_after.as_ref().map(|key| format!("\nThere are more: pass --after {}", plain(key)));
    table(["ID OR KEY", "PARTITION", "DUE"], page.rows.iter().map(row), "Nothing is delayed.")
        + &more.unwrap_or_default()
}
