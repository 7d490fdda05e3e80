//! What a pop does to the cursor of a partition that it has reserved.

use std::sync::Arc;

use freshq_protocol::Time;

use super::own_leases;
use crate::group::backlog::HoldRules;
use crate::group::leased::{OpenMessage, completion, open_messages};
use crate::group::wanted::Terms;
use crate::model::{
    Condition, Cursor, CursorKey, CursorUpdate, GroupRecord, Hold, LeaseId, NewDeadLetter, Offset, Progress, Queue,
    Segment, Span,
};

/// A partition that is set aside for one claim.
pub(crate) struct Reservation {
    pub(crate) key: CursorKey,
    pub(crate) partition_name: Arc<str>,
    pub(crate) queue: Arc<Queue>,
    pub(crate) group: Arc<GroupRecord>,
    pub(crate) cursor: Cursor,
    /// The claim ends before this offset.
    pub(crate) up_to: Offset,
    /// If the message at the cursor is being retried.
    pub(crate) retry_due_at: Option<Time>,
}

#[derive(Debug)]
pub(crate) enum ClaimPlan {
    /// Never empty.
    Deliver(Arc<[OpenMessage]>),
    /// None of the messages is for this group, so the cursor moves past them.
    Skip(CursorUpdate),
    /// The first message has used up its `maxDeliveries`.
    DeadLetter(CursorUpdate, NewDeadLetter),
    /// The first message is still delayed.
    WaitUntil(Time),
}

impl Reservation {
    pub(crate) fn span(&self) -> Span {
        Span { partition: self.key.partition, from: self.cursor.position, to: self.up_to }
    }

    /// `segments` hold at least one message of the reservation.
    pub(crate) fn plan(&self, segments: &[Segment], now: Time) -> ClaimPlan {
        let options = &self.queue.options;
        let mut messages = open_messages(segments, self.span(), &self.cursor, &self.group.name);
        let Some(&first) = messages.first() else {
            return ClaimPlan::Skip(self.move_to(self.next_for_group(segments)));
        };
        if let Some(expiries) = self.fatal_expiries(first.offset) {
            let error = NewDeadLetter::expired_reason(expiries);
            let segment = &segments[segments.partition_point(|segment| segment.end() <= first.offset)];
            let letter = NewDeadLetter::copy(self.key, segment, first.offset, expiries, error);
            return ClaimPlan::DeadLetter(self.move_to(first.offset + 1), letter);
        }
        if let Some(released_at) = HoldRules::of(&self.queue).released_at(first.created_at).filter(|time| *time > now) {
            return ClaimPlan::WaitUntil(released_at);
        }
        if options.delayed_processing > 0 {
            let due_before = now.plus(-f64::from(options.delayed_processing));
            messages.truncate(messages.partition_point(|message| message.created_at <= due_before));
        }
        ClaimPlan::Deliver(messages.into())
    }

    /// The update that hands `messages` out.
    pub(crate) fn deliver(&self, messages: &[OpenMessage], lease: LeaseId, terms: Terms, now: Time) -> CursorUpdate {
        let first = messages[0];
        let end = messages[messages.len() - 1].offset + 1;
        let lease_for = |seconds: u32| {
            let mut update = self.move_to(first.offset);
            update.cursor.hold = Hold::Leased { lease, end, until: now.plus(seconds.into()) };
            update.progress.oldest = Some(first.created_at);
            update
        };
        match terms {
            Terms::AutoAck => {
                let mut update = self.move_to(end);
                update.cursor.consumed += messages.len() as u64;
                update.progress.add(&completion(messages, self.retry_due_at, &self.queue, &self.group, now));
                update
            }
            Terms::Lease { seconds } => {
                let mut update = lease_for(seconds.unwrap_or(self.queue.options.lease_time));
                own_leases::end_before(&mut update.cursor, end);
                update
            }
            Terms::OwnLeases { seconds } => {
                let mut update = lease_for(seconds);
                own_leases::grant(&mut update.cursor, messages, lease, now.plus(seconds.into()), now);
                update
            }
        }
    }

    /// The update that hands out a segment which the same commit appends.
    pub(crate) fn hand_over(&self, segment: &Segment, lease: LeaseId, terms: Terms, now: Time) -> CursorUpdate {
        CursorUpdate {
            condition: Condition::JustAppended,
            ..self.deliver(&self.messages_of(segment), lease, terms, now)
        }
    }

    pub(crate) fn messages_of(&self, segment: &Segment) -> Arc<[OpenMessage]> {
        segment.offsets_in(self.span()).map(|offset| OpenMessage::at(segment, offset)).collect()
    }

    /// The cursor without its hold, which has ended. If that was a lease, its messages have now come back once more.
    pub(crate) fn freed_cursor(&self) -> Cursor {
        let mut cursor = Cursor { hold: Hold::Free, ..self.cursor.clone() };
        if self.cursor.unfinished_lease().is_some() {
            let redeliveries = cursor.redeliveries_mut();
            redeliveries.returned.add(self.cursor.lease_end());
            redeliveries.expired.add(self.cursor.lease_end());
        }
        cursor
    }

    /// Looks past the reservation, as far as the segments go. Otherwise a pop for one message would need a commit for
    /// each dead letter that was replayed for another group.
    fn next_for_group(&self, segments: &[Segment]) -> Offset {
        let read = Span { to: segments.last().map_or(self.up_to, Segment::end), ..self.span() };
        open_messages(segments, read, &self.cursor, &self.group.name).first().map_or(read.to, |next| next.offset)
    }

    fn move_to(&self, position: Offset) -> CursorUpdate {
        let mut cursor = self.freed_cursor();
        cursor.advance_to(position);
        let condition = if self.cursor.held_until().is_some() { Condition::HoldHasEnded } else { Condition::None };
        let expired = self.cursor.position.count_to(self.cursor.lease_end());
        CursorUpdate { key: self.key, condition, cursor, progress: Progress { expired, ..Progress::default() } }
    }

    /// How many expired leases the message was in, if that makes it a dead letter. It is blamed only if it was
    /// alone in the last of them.
    fn fatal_expiries(&self, offset: Offset) -> Option<u32> {
        let limit = self.queue.options.max_deliveries;
        let expired_lease = self.cursor.unfinished_lease()?;
        let was_alone = expired_lease.is_for_one_message() && offset < self.cursor.lease_end();
        let expiries = self.cursor.times_expired(offset) + 1;
        (was_alone && limit > 0 && expiries >= limit).then_some(expiries)
    }
}

#[cfg(test)]
mod tests {
    use freshq_protocol::{QueueOptions, State};

    use super::*;
    use crate::model::{Frame, GroupId, PartitionId, QueueId};

    const NOW: Time = Time(1_000_000_000);

    fn reservation(options: QueueOptions, hold: Hold) -> Reservation {
        let queue = Queue {
            id: QueueId(1),
            tenant: uuid::Uuid::nil(),
            name: "q".into(),
            namespace: String::new(),
            task: String::new(),
            options,
            ordered: true,
            paused: false,
            labels: Default::default(),
            revision: 0,
            listed: true,
            created_at: NOW,
        };
        let group = GroupRecord {
            id: GroupId(1),
            queue: queue.id,
            name: "g".into(),
            mode: None,
            start_at: Time::EPOCH,
            revision: 0,
            paused: false,
            promise: None,
            promise_state: State::Kept,
            created_at: NOW,
        };
        Reservation {
            key: CursorKey { group: group.id, partition: PartitionId(1) },
            partition_name: "p".into(),
            queue: queue.into(),
            group: group.into(),
            cursor: Cursor { hold, ..Cursor::default() },
            up_to: Offset(10),
            retry_due_at: None,
        }
    }

    fn segment(first: i64, age_seconds: f64, only_group: Option<&str>) -> Segment {
        let frame = Frame { only_group: only_group.map(str::as_bytes), ..Frame::default() };
        let frames = Arc::new([frame, frame].into_iter().collect());
        Segment { first: Offset(first), created_at: NOW.plus(-age_seconds), frames }
    }

    fn delivered(plan: ClaimPlan) -> Vec<i64> {
        let ClaimPlan::Deliver(messages) = plan else { panic!("{plan:?}") };
        messages.iter().map(|message| message.offset.0).collect()
    }

    #[test]
    fn what_was_replayed_for_another_group_is_passed_over() {
        let reservation = reservation(QueueOptions::default(), Hold::Free);
        let segments = [segment(0, 0.0, Some("other")), segment(2, 0.0, Some("g")), segment(4, 0.0, None)];
        assert_eq!(delivered(reservation.plan(&segments, NOW)), [2, 3, 4, 5]);
        let plan = reservation.plan(&segments[..1], NOW);
        assert!(matches!(plan, ClaimPlan::Skip(update) if update.cursor.position == Offset(2)));
    }

    #[test]
    fn a_delay_lets_only_the_messages_go_that_are_old_enough() {
        let reservation = reservation(QueueOptions { delayed_processing: 5, ..QueueOptions::default() }, Hold::Free);
        let segments = [segment(0, 6.0, None), segment(2, 4.0, None)];
        assert_eq!(delivered(reservation.plan(&segments, NOW)), [0, 1]);
        assert!(matches!(reservation.plan(&segments[1..], NOW), ClaimPlan::WaitUntil(time) if time == NOW.plus(1.0)));
    }

    #[test]
    fn an_expired_lease_is_counted_and_must_have_ended_by_the_storages_clock() {
        let expired = Hold::Leased { lease: LeaseId(2), end: Offset(1), until: NOW };
        let reservation = reservation(QueueOptions::default(), expired);
        let ClaimPlan::Deliver(messages) = reservation.plan(&[segment(0, 0.0, None)], NOW) else { panic!() };
        let update = reservation.deliver(&messages, LeaseId(4), Terms::Lease { seconds: Some(9) }, NOW);
        assert_eq!(update.condition, Condition::HoldHasEnded);
        assert_eq!(update.cursor.hold, Hold::Leased { lease: LeaseId(4), end: Offset(2), until: NOW.plus(9.0) });
        assert_eq!([0, 1].map(|offset| update.cursor.times_expired(Offset(offset))), [1, 0]);
    }

    #[test]
    fn max_deliveries_blames_only_a_message_that_was_alone() {
        let plan = |was_alone| {
            let expired = Hold::Leased { lease: LeaseId::random(was_alone), end: Offset(1), until: NOW };
            let options = QueueOptions { max_deliveries: 1, ..QueueOptions::default() };
            reservation(options, expired).plan(&[segment(0, 0.0, None)], NOW)
        };
        assert!(matches!(plan(true), ClaimPlan::DeadLetter(update, _) if update.cursor.position == Offset(1)));
        assert_eq!(delivered(plan(false)), [0, 1]);
    }
}
