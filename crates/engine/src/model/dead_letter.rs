use std::sync::Arc;

use freshq_protocol::Time;
use uuid::Uuid;

use super::cursor::CursorKey;
use super::frames::{Frame, Frames, IdHash};
use super::ids::{DeadLetterId, Offset, PartitionId, QueueId};
use super::segment::{Partition, Segment};

#[derive(Clone, Debug)]
pub struct NewDeadLetter {
    pub key: CursorKey,
    pub offset: Offset,
    pub created_at: Time,
    pub retries: u32,
    pub error: String,
    /// The one message.
    pub frames: Arc<Frames>,
}

impl NewDeadLetter {
    /// Copies the message at `offset` out of its segment.
    pub(crate) fn copy(key: CursorKey, segment: &Segment, offset: Offset, retries: u32, error: String) -> Self {
        let index = segment.first.count_to(offset);
        let frames = match segment.frames.len() {
            1 => segment.frames.clone(),
            _ => Arc::new(segment.frames.copy_of(index..index + 1)),
        };
        Self { key, offset, created_at: segment.created_at, retries, error, frames }
    }

    pub(crate) fn expired_reason(expiries: u32) -> String {
        format!("its lease expired {expiries} times (maxDeliveries)")
    }

    pub(crate) fn overdue_reason(seconds: u32) -> String {
        format!("it waited more than {seconds} s (maxWaitTimeSeconds)")
    }
}

#[derive(Clone, Debug)]
pub struct DeadLetter {
    pub id: DeadLetterId,
    pub group: String,
    pub partition: Partition,
    pub offset: Offset,
    pub created_at: Time,
    pub failed_at: Time,
    pub retries: u32,
    pub error: String,
    /// The one message.
    pub frames: Arc<Frames>,
}

impl DeadLetter {
    pub fn frame(&self) -> Frame<'_> {
        self.frames.get(0)
    }
}

/// What a dead letter will take in memory, which is known before it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeadLetterSize {
    pub id: DeadLetterId,
    pub bytes: usize,
}

/// Selects the tenant's dead letters that match every field given.
#[derive(Clone, Debug, Default)]
pub struct DeadLetterFilter<'a> {
    pub tenant: Uuid,
    pub queue: Option<QueueId>,
    pub group: Option<&'a str>,
    pub partition: Option<PartitionId>,
    pub partition_name: Option<&'a str>,
    pub message_id: Option<IdHash>,
    pub id: Option<DeadLetterId>,
    pub after_id: Option<DeadLetterId>,
    pub up_to_id: Option<DeadLetterId>,
    pub failed_from: Option<Time>,
    pub failed_to: Option<Time>,
}
