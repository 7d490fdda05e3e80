//! Ids that count once in a whole queue.
//!
//! A partition knows its own ids, so the queue only notes which partition was the last to store each. Whether the id
//! is still there, and at which offset, is that partition's to say. So a note that is out of date does no harm.

use std::sync::Arc;

use freshq_protocol::Time;

use super::frames::IdHash;
use super::ids::QueueId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdOwner {
    pub partition_name: Arc<str>,
    /// From then on upkeep may remove it. It also tells one note from the next.
    pub expires_at: Time,
}

/// Notes an id's owner. It applies only if the id has none, or has the one that it `replaces`.
#[derive(Clone, Debug)]
pub struct IdClaim {
    pub queue: QueueId,
    pub id: IdHash,
    pub partition_name: Arc<str>,
    pub window_seconds: u32,
    /// That owner's `expires_at`.
    pub replaces: Option<Time>,
}
