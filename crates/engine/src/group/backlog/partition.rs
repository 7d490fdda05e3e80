//! One group on one partition, and whether a pop may take it.

use std::sync::Arc;

use freshq_protocol::Time;

use super::exceptions::Exceptions;
use crate::group::figures::LongestWait;
use crate::group::leased::LeasedMessages;
use crate::model::{Cursor, LeaseId, Offset, Queue};

/// The options of a queue that decide when a partition is ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct HoldRules {
    /// From `delayedProcessing` and `windowBuffer`.
    pub(super) hold_seconds: u32,
    /// Whether several claims may take from a partition at once, as in an unordered queue.
    pub(super) shares_partitions: bool,
    /// With `maxDeliveries`, a message that may be killing its consumers travels alone, so no other is blamed with it.
    pub(super) isolates_suspects: bool,
}

impl HoldRules {
    pub(crate) fn of(queue: &Queue) -> Self {
        let options = &queue.options;
        Self {
            shares_partitions: !queue.ordered,
            hold_seconds: options.delayed_processing.max(options.window_buffer),
            isolates_suspects: options.max_deliveries > 0,
        }
    }

    pub(crate) fn isolates_suspects(self) -> bool {
        self.isolates_suspects
    }

    /// When a partition may go, if its first waiting message was created at this time.
    pub(crate) fn released_at(self, created_at: Time) -> Option<Time> {
        (self.hold_seconds > 0).then(|| created_at.plus(self.hold_seconds.into()))
    }
}

pub(crate) struct PartitionState {
    pub(crate) name: Arc<str>,
    pub(crate) cursor: Cursor,
    /// The offset that the partition's next message will get.
    pub(super) end: Offset,
    /// When the message at the cursor was created, while there is one.
    pub(crate) oldest: Time,
    /// Kept if this broker gave the lease or has had an ack under it, and had room.
    pub(super) leased: Option<Box<LeasedMessages>>,
    /// Claims for this many messages are on their way to the storage.
    pub(super) reserved: usize,
    /// A claim failed in a way that trying again at once would not mend.
    pub(super) paused_until: Option<Time>,
    /// Its next messages did not fit in a reply beside those of other partitions.
    pub(super) needs_own_reply: bool,
    /// None while all goes well.
    pub(super) exceptions: Option<Box<Exceptions>>,
    /// What the backlog's indexes hold of this partition.
    pub(super) indexed: Status,
}

/// All that the backlog needs to know of a partition at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Status {
    /// Without the messages that are cancelled, or are for other groups.
    pub(super) depth: u64,
    pub(super) leased: u64,
    pub(super) lease: Option<LeaseId>,
    /// Whether the message at its cursor has failed, or was put off.
    pub(super) is_retrying: bool,
    /// None if it has no backlog.
    pub(super) oldest: Option<Time>,
    /// When this status ends by itself.
    pub(super) changes_at: Option<Time>,
    pub(super) readiness: Readiness,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Readiness {
    /// It has no backlog, or waits for a delay to end.
    #[default]
    Unavailable,
    /// It is leased, or about to be.
    Taken,
    Ready,
    /// Its first message must be delivered by itself: it is huge, or it was in a lease that expired.
    ReadyAlone,
}

impl Status {
    pub(super) fn is_ready(&self) -> bool {
        matches!(self.readiness, Readiness::Ready | Readiness::ReadyAlone)
    }

    pub(super) fn is_runnable(&self) -> bool {
        self.readiness != Readiness::Unavailable
    }

    /// Its place among the partitions with this readiness, if it is one of them.
    pub(super) fn oldest_if(&self, readiness: Readiness) -> Option<Time> {
        self.oldest.filter(|_| self.readiness == readiness)
    }
}

impl PartitionState {
    pub(super) fn new(name: Arc<str>) -> Self {
        Self {
            name,
            cursor: Cursor::default(),
            end: Offset(0),
            oldest: Time::EPOCH,
            leased: None,
            reserved: 0,
            paused_until: None,
            needs_own_reply: false,
            exceptions: None,
            indexed: Status::default(),
        }
    }

    pub(crate) fn depth(&self) -> u64 {
        self.cursor.position.count_to(self.end) as u64
    }

    /// The messages after the cursor that the group will be given.
    pub(crate) fn own_depth(&self) -> u64 {
        self.count_own_before(self.end).saturating_sub(self.cursor.cancelled.into())
    }

    /// Must follow each change of its cursor or its end.
    pub(super) fn update_exceptions(&mut self, now: Time) {
        if Exceptions::may_apply_to(&self.cursor) {
            self.exceptions.get_or_insert_default();
        }
        if let Some(exceptions) = &mut self.exceptions {
            exceptions.update(&self.cursor, self.end, now);
        }
        self.exceptions.take_if(|exceptions| exceptions.is_empty());
    }

    /// Each message is due `delay` seconds after its creation.
    pub(super) fn longest_wait(&self, delay: f64) -> Option<LongestWait> {
        let since = match &self.exceptions {
            Some(exceptions) => exceptions.waiting_since(self.oldest, delay)?,
            None => self.oldest.plus(delay),
        };
        let partition_depth = self.own_depth();
        let blocker_failures = self.exceptions.as_ref().and_then(|exceptions| exceptions.blocker_failures());
        (partition_depth > 0).then(|| LongestWait {
            partition: self.name.clone(),
            since,
            partition_depth,
            blocker_failures,
        })
    }

    pub(super) fn retry_due_at(&self) -> Option<Time> {
        self.exceptions.as_ref()?.retry_due_at()
    }

    fn count_own_before(&self, end: Offset) -> u64 {
        let for_its_group = match &self.exceptions {
            Some(exceptions) => exceptions.count_own(self.cursor.position..end),
            None => self.cursor.position.count_to(end) as u64,
        };
        for_its_group.saturating_sub(self.cursor.skipped().filter(|offset| *offset < end).count() as u64)
    }

    pub(super) fn status(&self, rules: HoldRules, now: Time) -> Status {
        let status = self.status_by_hold(rules, now);
        if self.cursor.own_leases().next().is_none() {
            return status;
        }
        let deadlines = || self.cursor.own_leases().map(|own| own.until).filter(|until| *until > now);
        let hold_repeats_one = self.cursor.own_lease(self.cursor.position).is_some();
        let leased_by_hold = if hold_repeats_one { 0 } else { status.leased };
        Status {
            leased: status.depth.min(leased_by_hold + deadlines().count() as u64),
            changes_at: deadlines().chain(status.changes_at).min(),
            ..status
        }
    }

    fn status_by_hold(&self, rules: HoldRules, now: Time) -> Status {
        let depth = self.depth();
        if depth == 0 {
            return Status::default();
        }
        let behind = Status {
            is_retrying: self.retry_due_at().is_some(),
            depth: self.own_depth(),
            oldest: Some(self.oldest),
            ..Status::default()
        };
        if let Some(lease) = self.cursor.live_lease(now) {
            return Status {
                leased: behind.depth.min(self.count_own_before(self.cursor.lease_end())),
                lease: Some(lease),
                changes_at: self.cursor.held_until(),
                readiness: Readiness::Taken,
                ..behind
            };
        }
        if self.reserved > 0 && (!rules.shares_partitions || self.reserved as u64 >= depth) {
            return Status { readiness: Readiness::Taken, ..behind };
        }
        let ready_at = self.cursor.free_from().max(self.paused_until).max(rules.released_at(self.oldest));
        if ready_at.is_some_and(|ready_at| ready_at > now) {
            return Status { changes_at: ready_at, ..behind };
        }
        let is_alone = self.needs_own_reply || (rules.isolates_suspects && self.first_message_has_expired());
        Status { readiness: if is_alone { Readiness::ReadyAlone } else { Readiness::Ready }, ..behind }
    }

    /// It must not be under a live lease.
    fn first_message_has_expired(&self) -> bool {
        self.cursor.unfinished_lease().is_some() || self.cursor.times_expired(self.cursor.position) > 0
    }
}
