//! Where a group stands on a partition.

use std::ops::Range;
use std::sync::Arc;

use freshq_protocol::Time;

use super::ids::{GroupId, LeaseId, Offset, PartitionId, Version};
use super::redeliveries::{OwnLease, Redeliveries};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CursorKey {
    pub group: GroupId,
    pub partition: PartitionId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub version: Version,
    /// The first offset that is not done or, in an unordered queue, that has not been handed out.
    pub position: Offset,
    pub hold: Hold,
    /// How many messages the group has completed here or, in an unordered queue, has been handed.
    pub consumed: u64,
    /// About how many messages after it are cancelled. The storage alone counts them, and only figures rely on it.
    pub cancelled: u32,
    /// None while all goes well.
    pub redeliveries: Option<Box<Redeliveries>>,
}

/// What keeps the messages after a cursor from being delivered. A hold stays in the cursor after its time has
/// passed, until the next claim replaces it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hold {
    #[default]
    Free,
    /// A consumer has the messages from the cursor up to `end`.
    Leased { lease: LeaseId, end: Offset, until: Time },
    /// The partition waits before a retry.
    Resting { until: Time },
}

impl Cursor {
    /// The lease that still covers a message, live or expired. Retention can delete all that a lease covered.
    pub fn unfinished_lease(&self) -> Option<LeaseId> {
        match self.hold {
            Hold::Leased { lease, end, .. } if self.position < end => Some(lease),
            _ => None,
        }
    }

    pub fn live_lease(&self, now: Time) -> Option<LeaseId> {
        self.unfinished_lease().filter(|_| self.held_until().is_some_and(|until| until > now))
    }

    /// The offset after the last message of its lease, or the cursor's own if there is none.
    pub fn lease_end(&self) -> Offset {
        match self.hold {
            Hold::Leased { end, .. } => end.max(self.position),
            Hold::Free | Hold::Resting { .. } => self.position,
        }
    }

    /// The offset after the last open message that has been delivered, under this lease or an earlier one.
    pub(crate) fn delivered_end(&self) -> Offset {
        let furthest_return = self.redeliveries.as_ref().and_then(|redeliveries| redeliveries.returned.0.last());
        self.lease_end().max(furthest_return.map_or(self.position, |count| count.before))
    }

    /// When the hold ends or ended, if it holds any message.
    pub fn held_until(&self) -> Option<Time> {
        match self.hold {
            Hold::Leased { end, until, .. } if self.position < end => Some(until),
            Hold::Resting { until } => Some(until),
            Hold::Free | Hold::Leased { .. } => None,
        }
    }

    /// When the message at the cursor may be delivered. Retention or an ack may have moved the cursor on to one whose
    /// own lease the hold does not repeat.
    pub(crate) fn free_from(&self) -> Option<Time> {
        self.held_until().max(self.own_lease(self.position).map(|own| own.until))
    }

    /// For a cursor as it was read. Retention moves it without a write, and a hold that repeats the lease of a deleted
    /// message must not hold back the next.
    pub(crate) fn drop_hold_of_deleted(&mut self) {
        let Hold::Leased { lease, .. } = self.hold else { return };
        let first = self.redeliveries.as_ref().and_then(|redeliveries| redeliveries.own_leases.first());
        if first.is_some_and(|own| own.lease == lease && own.offset < self.position) {
            self.hold = Hold::Free;
        }
    }

    /// Those of the open messages, by offset, whether live or not.
    pub(crate) fn own_leases(&self) -> impl Iterator<Item = &OwnLease> {
        let all = self.redeliveries.iter().flat_map(|redeliveries| &redeliveries.own_leases);
        all.filter(|own| own.offset >= self.position)
    }

    pub(crate) fn own_lease(&self, offset: Offset) -> Option<&OwnLease> {
        self.own_leases().find(|own| own.offset == offset)
    }

    /// The finished messages after it, in no order.
    pub fn skipped(&self) -> impl Iterator<Item = Offset> {
        let all = self.redeliveries.iter().flat_map(|redeliveries| &redeliveries.skipped);
        all.copied().filter(|offset| *offset >= self.position)
    }

    /// How often a message that is under no lease has been delivered.
    pub(crate) fn deliveries(&self, offset: Offset) -> u32 {
        self.own_lease(offset).map_or_else(|| self.times_returned(offset), |own| own.deliveries)
    }

    pub fn times_returned(&self, offset: Offset) -> u32 {
        self.redeliveries.as_ref().map_or(0, |redeliveries| redeliveries.returned.of(offset))
    }

    pub fn times_expired(&self, offset: Offset) -> u32 {
        self.redeliveries.as_ref().map_or(0, |redeliveries| redeliveries.expired.of(offset))
    }

    pub(crate) fn skips(&self, offset: Offset) -> bool {
        self.redeliveries.as_ref().is_some_and(|redeliveries| redeliveries.skipped.contains(&offset))
    }

    pub(crate) fn redeliveries_mut(&mut self) -> &mut Redeliveries {
        self.redeliveries.get_or_insert_default()
    }

    /// Moves the cursor, and forgets what it knew of the messages that it leaves behind.
    pub(crate) fn advance_to(&mut self, position: Offset) {
        self.position = position;
        let unfinished_lease = self.unfinished_lease();
        if let Some(redeliveries) = &mut self.redeliveries {
            redeliveries.forget_before(position, unfinished_lease);
        }
        self.redeliveries.take_if(|redeliveries| **redeliveries == Redeliveries::default());
    }
}

/// A lease as a consumer holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lease {
    pub id: LeaseId,
    /// The group of its first partition, so that an ack need not name one. A pop over several queues puts
    /// groups of the same name under one lease.
    pub group: GroupId,
}

/// A cursor and its partition, as read at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub key: CursorKey,
    pub partition_name: Arc<str>,
    /// If none is stored, this is where the group would begin.
    pub cursor: Cursor,
    /// The offset that the partition's next message will get.
    pub end: Offset,
    /// When the message at the cursor was created, if there is one.
    pub oldest: Option<Time>,
    /// The dead letters after the cursor that were replayed for other groups, in order. Only figures rely on them.
    pub for_others: Vec<Range<Offset>>,
    /// When the group's next message after the one at the cursor was created. It need be given only if the cursor has
    /// redeliveries, or there are messages for others.
    pub next_created_at: Option<Time>,
}
