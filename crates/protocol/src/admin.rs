//! Listings and diagnostics.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{QueueOptions, Time};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueueList {
    pub queues: Vec<QueueSummary>,
    /// Queues on all pages.
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueueSummary {
    pub id: String,
    pub name: String,
    pub namespace: String,
    pub task: String,
    pub created_at: Time,
    pub partitions: u64,
    /// About what its messages, partitions and cursors take on disk.
    pub retained_bytes: u64,
    /// The change in `retainedBytes`, at the pace of the last hour.
    pub growth_bytes_per_day: i64,
    /// The group with the oldest unfinished message, which consumed-only retention must wait for.
    pub held_back_by: Option<HeldBack>,
    pub messages: MessageCounts,
    pub segments: SegmentCounts,
    pub options: QueueOptions,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeldBack {
    pub group: String,
    pub partition: String,
    pub oldest_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MessageCounts {
    pub total: u64,
    /// Waiting and not leased.
    pub pending: u64,
    pub processing: u64,
    pub dead_letter: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SegmentCounts {
    pub segments: u64,
    pub messages: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetterQuery {
    pub queue: Option<String>,
    pub consumer_group: Option<String>,
    pub partition: Option<String>,
    /// Earliest failure.
    pub from: Option<Time>,
    /// Latest failure.
    pub to: Option<Time>,
    /// 100 by default.
    pub limit: Option<u32>,
    pub offset: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeadLetterList {
    pub messages: Vec<DeadLetter>,
    pub pagination: Pagination,
    /// Dead letters on all pages.
    pub total: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pagination {
    pub limit: u32,
    pub offset: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetter {
    pub id: String,
    pub transaction_id: String,
    pub partition_id: String,
    pub queue: String,
    pub partition: String,
    pub consumer_group: String,
    pub data: Box<RawValue>,
    pub error_message: String,
    pub retry_count: u32,
    pub trace_id: Option<String>,
    pub producer_sub: Option<String>,
    pub created_at: Time,
    pub failed_at: Time,
}

/// Which dead letters to replay or delete: those of a queue that match every field given.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeadLetterSelection {
    pub queue: String,
    pub consumer_group: Option<String>,
    pub partition: Option<String>,
    pub id: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Affected {
    pub count: u64,
}

/// Where to move a group's cursors. `to_end` wins.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SeekRequest {
    pub to_end: Option<bool>,
    pub timestamp: Option<Time>,
}

/// One broker's work since it started. The difference of two readings gives the [`FourNumbers`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    pub seconds: f64,
    pub pushes: u64,
    pub messages: u64,
    pub segments: u64,
    pub cursors: u64,
    pub commits: u64,
    /// The commits that carried segments, and those that carried cursors. Many carry both.
    pub push_commits: u64,
    pub cursor_commits: u64,
    /// Their round trips, summed.
    pub commit_seconds: f64,
}

/// What sizing comes down to.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FourNumbers {
    pub messages_per_push_commit: f64,
    pub commit_millis: f64,
    pub segments_per_commit: f64,
    pub cursors_per_ack_commit: f64,
}

impl Work {
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            seconds: self.seconds - earlier.seconds,
            pushes: self.pushes.saturating_sub(earlier.pushes),
            messages: self.messages.saturating_sub(earlier.messages),
            segments: self.segments.saturating_sub(earlier.segments),
            commits: self.commits.saturating_sub(earlier.commits),
            push_commits: self.push_commits.saturating_sub(earlier.push_commits),
            cursors: self.cursors.saturating_sub(earlier.cursors),
            cursor_commits: self.cursor_commits.saturating_sub(earlier.cursor_commits),
            commit_seconds: self.commit_seconds - earlier.commit_seconds,
        }
    }

    pub fn four_numbers(&self) -> FourNumbers {
        let per = |amount: f64, commits: u64| amount / commits.max(1) as f64;
        FourNumbers {
            messages_per_push_commit: per(self.messages as f64, self.push_commits),
            commit_millis: per(self.commit_seconds * 1e3, self.commits),
            segments_per_commit: per(self.segments as f64, self.push_commits),
            cursors_per_ack_commit: per(self.cursors as f64, self.cursor_commits),
        }
    }
}

/// What the database says of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DatabaseFacts {
    pub version: String,
    pub fsync: bool,
    pub synchronous_commit: String,
    /// Without those reserved for superusers.
    pub max_connections: u32,
    /// Client connections that are not freshq's.
    pub other_connections: u32,
    /// The age of the oldest transaction that holds back vacuum, and its process.
    pub oldest_snapshot_seconds: f64,
    pub oldest_snapshot_pid: Option<i32>,
    /// freshq's tables and indexes on disk.
    pub schema_bytes: u64,
    /// The part of that which holds messages.
    pub segment_bytes: u64,
}

/// Something that limits the system, and what to do about it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub code: String,
    pub problem: String,
    pub remedy: String,
}

/// The reply of `GET /api/v1/system/capacity`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub work: Work,
    /// Over about the last ten seconds.
    pub recent: FourNumbers,
    pub brokers: usize,
    pub pool_size: usize,
    pub pool_idle: usize,
    pub pool_waiting: usize,
    pub database: DatabaseFacts,
    pub findings: Vec<Finding>,
}
