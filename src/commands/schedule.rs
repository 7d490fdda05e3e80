use anyhow::{Result, ensure};
use freshq_protocol::{self as wire, ScheduleRequest};
use serde_json::json;
use serde_json::value::RawValue;

use crate::connection::Common;
use crate::input;
use crate::output::table;

/// Push a message at each tick of a cron expression
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  freshq schedule set nightly --cron '0 3 * * *' --queue reports")]
pub(crate) enum Schedule {
    /// Create or replace a schedule
    #[command(after_help = "Example:\n  \
        freshq schedule set nightly --cron '0 3 * * *' --timezone Europe/Rome --queue reports --payload '{\"full\":true}'")]
    Set {
        name: String,
        /// Five fields, or six with seconds first, or a name such as @daily
        #[arg(long)]
        cron: String,
        /// Such as Europe/Rome [default: UTC]
        #[arg(long)]
        timezone: Option<String>,
        #[arg(long)]
        queue: String,
        #[arg(long)]
        partition: Option<String>,
        #[arg(long, value_name = "JSON", default_value = "{}", value_parser = input::json_text)]
        payload: Box<RawValue>,
        #[command(flatten)]
        common: Common,
    },
    /// Show one schedule
    #[command(after_help = "Example:\n  freshq schedule get nightly --json")]
    Get {
        name: String,
        #[command(flatten)]
        common: Common,
    },
    /// Show all schedules
    #[command(after_help = "Example:\n  freshq schedule list")]
    List(Common),
    /// Delete a schedule. The messages that it has pushed stay
    #[command(after_help = "Example:\n  freshq schedule delete nightly")]
    Delete {
        name: String,
        #[command(flatten)]
        common: Common,
    },
}

impl Schedule {
    pub(crate) async fn run(self) -> Result<()> {
        let one = |schedule: &wire::Schedule| render(std::slice::from_ref(schedule));
        match self {
            Self::Set { name, cron, timezone, queue, partition, payload, common } => {
                let mut request = ScheduleRequest::new(cron, queue, payload);
                request.timezone = timezone;
                request.partition = partition;
                common.output.show(&common.connection.client()?.set_schedule(&name, &request).await?, one)
            }
            Self::Get { name, common } => common.output.show(&common.connection.client()?.schedule(&name).await?, one),
            Self::List(common) => {
                common.output.show(&common.connection.client()?.schedules().await?, |all| render(all))
            }
            Self::Delete { name, common } => {
                ensure!(
                    common.connection.client()?.delete_schedule(&name).await?,
                    "there is no schedule named {name:?}"
                );
                common.output.show(&json!({"deleted": true}), |_| "The schedule is deleted.".to_owned())
            }
        }
    }
}

fn render(schedules: &[wire::Schedule]) -> String {
    let row = |schedule: &wire::Schedule| {
        [
            schedule.name.clone(),
            schedule.cron.clone(),
            schedule.timezone.clone(),
            schedule.queue.clone(),
            format!("{:.0}", schedule.next_at),
            schedule.last_at.map_or("-".to_owned(), |last| format!("{last:.0}")),
        ]
    };
    table(["NAME", "CRON", "ZONE", "QUEUE", "NEXT", "LAST"], schedules.iter().map(row), "There is no schedule yet.")
}
