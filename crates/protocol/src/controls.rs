//! Pausing, purging and cancelling, and the listings that show them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Diagnosis, GroupStatus, QueueSettings, QueueSummary};

/// How a queue is set.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct QueueControls {
    pub options: QueueSettings,
    pub paused: bool,
    /// The groups that are paused by themselves. They stay so when the queue is resumed.
    pub paused_groups: Vec<String>,
}

/// A queue in a listing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct QueueReport {
    #[serde(flatten)]
    pub summary: QueueSummary,
    /// A broker of release 1 gives neither this nor the next.
    #[serde(default = "yes")]
    pub ordered: bool,
    #[serde(default)]
    pub paused: bool,
}

fn yes() -> bool {
    true
}

/// A group in a listing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GroupReport {
    #[serde(flatten)]
    pub status: GroupStatus,
    /// By itself, or with its queue.
    #[serde(default)]
    pub paused: bool,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
}

impl GroupReport {
    pub fn new(status: GroupStatus, paused: bool) -> Self {
        Self { status, paused, diagnosis: Diagnosis::default() }
    }
}

/// What a purge dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Purged {
    /// All that the queue retained, completed or not.
    pub messages: u64,
    /// With the delayed pushes.
    pub timers: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CancelReply {
    pub ok: bool,
    pub status: CancelStatus,
    /// Why it was not cancelled.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CancelStatus {
    Cancelled,
    /// A worker has it or has finished it, or it has entered an ordered queue.
    TooLate,
    Absent,
}
