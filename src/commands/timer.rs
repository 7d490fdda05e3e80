use std::time::Duration;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use freshq_client::Outgoing;
use freshq_protocol::limits;
use serde_json::json;
use serde_json::value::RawValue;

use crate::connection::Common;
use crate::{input, units};

/// Set or move a timer. `freshq timers` lists them, and `freshq cancel` removes one
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  freshq timer set carts cart-7 --delay 1h --payload '{\"cart\":7}'")]
pub(crate) enum Timer {
    /// Deliver a message later, in place of any timer or delayed message under this key
    #[command(after_help = "Example:\n  freshq timer set carts cart-7 --delay 1h --payload '{\"cart\":7}'")]
    Set {
        queue: String,
        /// A key of your choice, or a delayed message's id
        #[arg(value_parser = key)]
        key: String,
        /// Deliver it after this long, up to 90 days
        #[arg(long, value_name = "DURATION", value_parser = delay)]
        delay: Duration,
        /// It replaces the payload of the message that waits
        #[arg(long, value_name = "JSON", value_parser = input::json_text)]
        payload: Box<RawValue>,
        /// The message's transaction id. Give it again when you move a timer [default: the key]
        #[arg(long, value_parser = NonEmptyStringValueParser::new())]
        id: Option<String>,
        /// Give it again when you move a timer, which otherwise goes to the default partition
        #[arg(long)]
        partition: Option<String>,
        #[command(flatten)]
        common: Common,
    },
}

impl Timer {
    pub(crate) async fn run(self) -> Result<()> {
        let Self::Set { queue, key, delay, payload, id, partition, common } = self;
        let mut message = Outgoing::from(payload).id(id.unwrap_or_else(|| key.clone()));
        if let Some(partition) = partition {
            message = message.partition(partition);
        }
        let moved = common.connection.client()?.set_timer(&queue, &key, delay, &message).await?;
        let text = if moved { "The timer is moved." } else { "The timer is set." };
        common.output.show(&json!({"moved": moved}), |_| text.to_owned())
    }
}

fn key(text: &str) -> Result<String, String> {
    limits::check_timer_key(text)?;
    Ok(text.to_owned())
}

fn delay(text: &str) -> Result<Duration, String> {
    let delay = units::duration(text)?;
    limits::check_delay(delay.as_secs_f64())?;
    Ok(delay)
}
