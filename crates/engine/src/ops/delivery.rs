//! What a pop got.

use std::sync::Arc;

use freshq_protocol::Time;

use crate::group::Terms;
use crate::group::leased::OpenMessage;
use crate::group::ordered::Reservation;
use crate::group::unordered::{Classified, Held, Selection};
use crate::memory::Room;
use crate::model::{
    Commit, Condition, Cursor, CursorKey, CursorUpdate, Frame, Lease, Offset, PartitionId, Progress, Queue,
    RangeUpdate, Segment,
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
    origin: Origin,
    /// By offset.
    pub(super) messages: Arc<[OpenMessage]>,
    segments: Vec<Segment>,
}

/// What a run's messages were before the claim.
enum Origin {
    Cursor {
        /// Without its hold.
        freed: Cursor,
        claimed_at: Time,
    },
    Ranges {
        /// One for each message.
        attempts: Vec<Attempt>,
        undo: Vec<RangeUpdate>,
    },
}

#[derive(Clone, Copy)]
struct Attempt {
    number: u32,
    first_at: Time,
}

pub struct Delivered<'a> {
    pub offset: Offset,
    pub created_at: Time,
    /// How often the group has been given this message, from 1.
    pub attempt: u32,
    /// An ordered queue remembers it only for messages with a lease of their own.
    pub first_delivered_at: Time,
    pub frame: Frame<'a>,
}

impl Delivery {
    /// Puts its messages back, where nobody has touched them since the claim.
    pub(super) fn undo(self) -> Commit {
        let mut commit = Commit::default();
        for Run { key, origin, messages, .. } in self.runs {
            match origin {
                Origin::Cursor { freed, .. } => commit.cursor_updates.push(CursorUpdate {
                    key,
                    condition: Condition::None,
                    cursor: Cursor { version: freed.version.next(), ..freed },
                    progress: Progress { oldest: Some(messages[0].created_at), ..Progress::default() },
                }),
                Origin::Ranges { undo, .. } => commit.range_updates.extend(undo),
            }
        }
        commit
    }
}

impl Run {
    pub(super) fn ordered(
        reservation: &Reservation,
        messages: Arc<[OpenMessage]>,
        segments: Vec<Segment>,
        claimed_at: Time,
    ) -> Self {
        Self {
            queue: reservation.queue.clone(),
            partition_name: reservation.partition_name.clone(),
            key: reservation.key,
            origin: Origin::Cursor { freed: reservation.freed_cursor(), claimed_at },
            messages,
            segments,
        }
    }

    /// None if none of the messages is to be delivered.
    pub(super) fn unordered(
        selection: &Selection,
        held: &[Held],
        classified: Vec<Classified>,
        segments: Vec<Segment>,
        terms: Terms,
    ) -> Option<Self> {
        let mut delivered = Vec::new();
        let mut undo = Vec::new();
        for (held, classified) in held.iter().zip(classified).filter(|(_, classified)| !classified.messages.is_empty())
        {
            let attempt = Attempt { number: held.state.deliveries, first_at: held.state.open_since() };
            delivered.extend(classified.messages.iter().map(|message| (*message, attempt)));
            if terms.is_lease() {
                undo.push(held.update(classified.delivered, Some(held.before)));
            }
        }
        delivered.sort_by_key(|(message, _)| message.offset);
        (!delivered.is_empty()).then(|| Self {
            queue: selection.queue.clone(),
            partition_name: selection.selected.partition_name.clone(),
            key: selection.key(),
            origin: Origin::Ranges { attempts: delivered.iter().map(|(_, attempt)| *attempt).collect(), undo },
            messages: delivered.iter().map(|(message, _)| *message).collect(),
            segments,
        })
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
        self.messages.iter().enumerate().map(move |(index, message)| {
            while !segments[0].holds(message.offset) {
                segments = &segments[1..];
            }
            let attempt = match &self.origin {
                Origin::Cursor { freed, claimed_at } if freed.redeliveries.is_none() => {
                    Attempt { number: 1, first_at: *claimed_at }
                }
                Origin::Cursor { freed, claimed_at } => Attempt {
                    number: 1 + freed.deliveries(message.offset),
                    first_at: freed.own_lease(message.offset).map_or(*claimed_at, |own| own.first_delivered_at),
                },
                Origin::Ranges { attempts, .. } => attempts[index],
            };
            Delivered {
                offset: message.offset,
                created_at: message.created_at,
                attempt: attempt.number,
                first_delivered_at: attempt.first_at,
                frame: segments[0].frame(message.offset),
            }
        })
    }
}
