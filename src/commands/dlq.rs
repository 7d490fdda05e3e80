use anyhow::{Result, ensure};
use freshq_client::Client;
use freshq_freshness::words::the_group;
use freshq_protocol::{Affected, DeadLetterList, DeadLetterQuery, DeadLetterSelection};

use crate::connection::Common;
use crate::group_flag::GroupFlag;
use crate::output::table;

/// Characters of an error or a payload that the table shows. `--json` has them all.
const EXCERPT: usize = 120;

/// List, replay or delete dead letters
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  freshq dlq list orders")]
pub(crate) enum Dlq {
    /// List them, the latest first
    #[command(after_help = "Example:\n  freshq dlq list orders --group billing")]
    List {
        queue: Option<String>,
        #[arg(long)]
        group: Option<String>,
        #[arg(long)]
        partition: Option<String>,
        #[arg(long, default_value_t = 100)]
        limit: u32,
        #[arg(long, default_value_t = 0)]
        offset: u32,
        #[command(flatten)]
        common: Common,
    },
    /// Deliver them again, each to the group that failed it
    #[command(after_help = "Example:\n  freshq dlq replay orders --all")]
    Replay(Selection),
    /// Delete them for good
    #[command(after_help = "Example:\n  freshq dlq delete orders --group billing")]
    Delete(Selection),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").args(["group", "queue_mode"]).required(true).multiple(true))]
pub(crate) struct Selection {
    queue: String,
    /// Only this one, as `dlq list` names it
    #[arg(long, group = "which")]
    id: Option<String>,
    #[command(flatten)]
    group: GroupFlag,
    /// Only this partition's
    #[arg(long, group = "which")]
    partition: Option<String>,
    /// All of the queue's
    #[arg(long, group = "which", conflicts_with = "id")]
    all: bool,
    #[command(flatten)]
    common: Common,
}

impl Dlq {
    pub(crate) async fn run(self) -> Result<()> {
        let is_replay = matches!(self, Self::Replay(_));
        match self {
            Self::List { queue, group: consumer_group, partition, limit, offset, common } => {
                let limit = Some(limit);
                let offset = Some(offset);
                let query =
                    DeadLetterQuery { queue, consumer_group, partition, limit, offset, ..DeadLetterQuery::default() };
                common.output.show(&common.connection.client()?.dead_letters(&query).await?, render)
            }
            Self::Replay(selection) | Self::Delete(selection) => {
                let Selection { queue, id, group, partition, common, .. } = selection;
                let consumer_group = group.name().map(str::to_owned);
                let client = common.connection.client()?;
                let selection = DeadLetterSelection { queue, consumer_group, partition, id };
                let (verb, count) = match is_replay {
                    true => ("Replayed", client.replay_dead_letters(&selection).await?),
                    false => ("Deleted", client.delete_dead_letters(&selection).await?),
                };
                ensure!(count > 0 || selection.id.is_none(), "there is no dead letter with that id");
                if is_replay && count > 0 {
                    warn_of_backpressure(&client, &selection).await;
                }
                common.output.show(&Affected { count }, |_| format!("{verb} {count}."))
            }
        }
    }
}

/// What is replayed for a group is its backlog like any other.
async fn warn_of_backpressure(client: &Client, selection: &DeadLetterSelection) {
    for status in client.lag(Some(&selection.queue)).await.unwrap_or_default() {
        let may_be_for_it = selection.consumer_group.as_ref().is_none_or(|group| *group == status.group);
        if may_be_for_it && status.figures.depth > 0 && status.promise.is_some_and(|promise| promise.backpressure) {
            let group = the_group(&status.group);
            eprintln!("The promise of {group} has backpressure, so pushes may be refused until it has caught up.");
        }
    }
}

fn render(list: &DeadLetterList) -> String {
    let excerpt =
        |text: &str| text.char_indices().nth(EXCERPT).map_or(text.to_owned(), |(end, _)| format!("{}…", &text[..end]));
    let rows = list.messages.iter().map(|letter| {
        let place = [&letter.id, &letter.queue, &letter.consumer_group, &letter.partition].map(String::clone);
        let [id, queue, group, partition] = place;
        [
            id,
            queue,
            group,
            partition,
            letter.failed_at.to_string(),
            excerpt(&letter.error_message),
            excerpt(letter.data.get()),
        ]
    });
    let table =
        table(["ID", "QUEUE", "GROUP", "PARTITION", "FAILED", "ERROR", "PAYLOAD"], rows, "There are no dead letters.");
    if (list.messages.len() as u64) < list.total {
        format!("{table}\n{} of {}", list.messages.len(), list.total)
    } else {
        table
    }
}
