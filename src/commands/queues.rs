use anyhow::Result;
use freshq_protocol::QueueReport;

use crate::connection::Common;
use crate::output::{bytes, seconds, table};

/// List queues, with their size and growth
#[derive(clap::Args)]
#[command(after_help = "Example:\n  freshq queues --json")]
pub(crate) struct Queues {
    #[command(flatten)]
    common: Common,
}

impl Queues {
    pub(crate) async fn run(self) -> Result<()> {
        let headings = [
            "QUEUE",
            "DELIVERY",
            "#PARTITIONS",
            "#RETAINED",
            "#PENDING",
            "#DEAD",
            "#SIZE",
            "#GROWTH/DAY",
            "OLDEST UNFINISHED",
        ];
        let queues = self.common.connection.client()?.queue_reports().await?;
        self.common.output.show(&queues, |queues| table(headings, queues.iter().map(row), "There is no queue yet."))
    }
}

fn row(report: &QueueReport) -> [String; 9] {
    let queue = &report.summary;
    let order = if report.ordered { "ordered" } else { "unordered" };
    let messages = queue.messages;
    let growth = queue.growth_bytes_per_day;
    let held = queue.held_back_by.as_ref();
    [
        queue.name.clone(),
        if report.paused { format!("{order}, paused") } else { order.to_owned() },
        queue.partitions.to_string(),
        messages.total.to_string(),
        (messages.pending + messages.processing).to_string(),
        messages.dead_letter.to_string(),
        bytes(queue.retained_bytes as f64),
        format!("{}{}", if growth < 0 { "-" } else { "+" }, bytes(growth.abs() as f64)),
        held.map_or("-".to_owned(), |held| {
            format!("{}, for {} in {}", seconds(held.oldest_seconds), held.group, held.partition)
        }),
    ]
}
