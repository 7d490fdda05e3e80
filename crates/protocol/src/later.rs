//! Timers and schedules: messages that enter their queue later.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Time;

/// A timer or a delayed push that has not fired.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PendingTimer {
    pub queue: String,
    /// For a delayed push, its transaction id.
    pub timer_key: String,
    pub partition: String,
    pub deliver_at: Time,
    /// The transaction id that its message will have.
    pub txn: String,
    pub message_id: String,
    pub producer_sub: Option<String>,
    pub created_at: Time,
}

/// Timers in the order of their keys.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TimerPage {
    pub rows: Vec<PendingTimer>,
    /// The key to go on after. Null on the last page.
    pub next_after: Option<String>,
}

/// A message to push at each tick of a cron expression.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ScheduleRequest {
    /// Five fields, or six with seconds first, or a name such as `@daily`.
    pub cron: String,
    /// Such as `Europe/Rome`. UTC by default.
    pub timezone: Option<String>,
    pub queue: String,
    pub partition: Option<String>,
    pub payload: Box<RawValue>,
}

impl ScheduleRequest {
    pub fn new(cron: impl Into<String>, queue: impl Into<String>, payload: Box<RawValue>) -> Self {
        Self { cron: cron.into(), timezone: None, queue: queue.into(), partition: None, payload }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Schedule {
    pub name: String,
    pub cron: String,
    pub timezone: String,
    pub queue: String,
    pub partition: String,
    pub payload: Box<RawValue>,
    pub next_at: Time,
    /// When it last pushed a message.
    pub last_at: Option<Time>,
}

/// Schedules in the order of their names.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SchedulePage {
    pub schedules: Vec<Schedule>,
    /// The name to go on after. Null on the last page.
    pub next: Option<String>,
}
