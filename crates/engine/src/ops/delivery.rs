//! What a pop got.

use std::sync::Arc;

use freshq_protocol::Time;

use crate::group::ordered::{OpenMessage, Reservation};
use crate::memory::Room;
use crate::model::{
    Condition, Cursor, CursorKey, CursorUpdate, Frame, Lease, Offset, PartitionId, Progress, Queue, Segment,
};

pub struct Delivery {
    /// None with `autoAck`.
    pub lease: Option<Lease>,
    /// Never empty.
    pub runs: Vec<Run>,
    /// The memory of its messages. A front keeps this until it has sent its reply.
    pub room: Room,
}

/// A delivery's messages from one partition.
pub struct Run {
    pub queue: Arc<Queue>,
    pub partition_name: Arc<str>,
    key: CursorKey,
    /// As it was before the claim, but without its hold.
    freed_cursor: Cursor,
    pub(super) messages: Arc<[OpenMessage]>,
    segments: Vec<Segment>,
}

pub struct Delivered<'a> {
    pub offset: Offset,
    pub created_at: Time,
    /// How often the group has been given this message, from 1.
    pub attempt: u32,
    pub frame: Frame<'a>,
}

impl Run {
    pub(super) fn new(reservation: &Reservation, messages: Arc<[OpenMessage]>, segments: Vec<Segment>) -> Self {
        Self {
            queue: reservation.queue.clone(),
            partition_name: reservation.partition_name.clone(),
            key: reservation.key,
            freed_cursor: reservation.freed_cursor(),
            messages,
            segments,
        }
    }

    pub fn partition(&self) -> PartitionId {
        self.key.partition
    }

    /// The bytes of its messages, as they are stored.
    pub fn bytes(&self) -> usize {
        self.messages.iter().map(|message| message.bytes as usize).sum()
    }

    pub fn messages(&self) -> impl ExactSizeIterator<Item = Delivered<'_>> {
        let mut segments = &self.segments[..];
        self.messages.iter().map(move |message| {
            while !segments[0].holds(message.offset) {
                segments = &segments[1..];
            }
            Delivered {
                offset: message.offset,
                created_at: message.created_at,
                attempt: 1 + self.freed_cursor.times_returned(message.offset),
                frame: segments[0].frame(message.offset),
            }
        })
    }

    /// Puts the cursor back, if nobody has touched it since the claim.
    pub(super) fn undo(&self) -> CursorUpdate {
        CursorUpdate {
            key: self.key,
            condition: Condition::None,
            cursor: Cursor { version: self.freed_cursor.version.next(), ..self.freed_cursor.clone() },
            progress: Progress { oldest: Some(self.messages[0].created_at), ..Progress::default() },
        }
    }
}
