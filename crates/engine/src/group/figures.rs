//! What a group tells of its backlog.

use std::sync::Arc;

use freshq_protocol::Time;

use crate::model::{Cursor, PartitionId};

/// A group's messages that are not completed.
#[derive(Clone, Debug, Default)]
pub struct Backlog {
    pub depth: u64,
    /// Of those, the ones that lie before the cursors of an unordered queue.
    pub in_ranges: u64,
    pub leased: u64,
    /// The messages of an unordered queue that rest before a retry.
    pub resting: u64,
    /// Those, and the messages of an ordered queue that are being retried.
    pub retrying: u64,
    /// Partitions with a backlog.
    pub partitions: usize,
    /// Those, and the others that this broker has lately seen messages in.
    pub known_partitions: usize,
    /// How many workers could have something to do: one for each partition that is not waiting for a delay to end
    /// or, in an unordered queue, one for each message that is not resting.
    pub runnable: u32,
    pub longest_wait: Option<LongestWait>,
}

/// The message that has waited longest. In an ordered queue it waits until it is completed, since others wait behind
/// it. In an unordered one it waits only while it could be delivered. In both, a retry waits from when it is due.
#[derive(Clone, Debug)]
pub struct LongestWait {
    pub partition: Arc<str>,
    /// It lies ahead while the message is delayed, or rests.
    pub since: Time,
    /// The messages after the partition's cursor, if this is one of them.
    pub partition_depth: u64,
    /// How often the message that it waits behind has failed, if that one is being retried.
    pub blocker_failures: Option<u32>,
}

impl LongestWait {
    pub(super) fn new(partition: Arc<str>, since: Time) -> Self {
        Self { partition, since, partition_depth: 0, blocker_failures: None }
    }
}

/// The messages after one cursor.
#[derive(Clone, Debug)]
pub struct PartitionBacklog {
    pub id: PartitionId,
    pub name: Arc<str>,
    pub cursor: Cursor,
    pub depth: u64,
    /// Those of them that the group will be given.
    pub own_depth: u64,
    /// When the message at the cursor was created.
    pub oldest: Time,
}

/// How far a group has come with one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Waiting,
    Leased { until: Time },
    Resting { until: Time },
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handling {
    pub stage: Stage,
    /// How often it has been delivered. That is forgotten once it is finished.
    pub deliveries: u32,
}
