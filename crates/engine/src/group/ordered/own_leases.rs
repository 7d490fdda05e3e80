//! Messages of an ordered partition that are leased and settled one by one.
//!
//! They are still handed out in order: from the cursor on, up to the first whose lease lives. But they may be finished
//! in any order, and each has its own deadline. All of that is kept in the cursor, so its version guards it.

use freshq_protocol::Time;

use crate::group::leased::{OpenMessage, completion};
use crate::group::receipts::{Action, Settle, Settled};
use crate::model::{Cursor, CursorUpdate, GroupRecord, Hold, LeaseId, Offset, OwnLease, Queue};

/// With this many finished behind one that is not, a partition hands out no new ones. That bounds the cursor's size.
const MOST_SKIPPED: usize = 1000;

/// How far a claim may go.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Reach {
    pub(crate) up_to: Offset,
    /// The open messages before that offset.
    pub(crate) messages: usize,
}

/// The first `most` open messages before `end`, as far as the first one that is still leased.
pub(crate) fn reach(cursor: &Cursor, most: usize, end: Offset, now: Time) -> Reach {
    let mut skipped = Vec::from_iter(cursor.skipped());
    skipped.sort_unstable();
    let first_leased = cursor.own_leases().find(|own| own.offset > cursor.position && own.until > now);
    let mut end = first_leased.map_or(end, |own| end.min(own.offset));
    if skipped.len() >= MOST_SKIPPED {
        end = end.min(skipped[skipped.len() - 1] + 1);
    }
    let widen = |up_to: Offset, finished: &Offset| if *finished < up_to { up_to + 1 } else { up_to };
    let up_to = skipped.iter().fold(cursor.position + most, widen).min(end);
    let finished = skipped.partition_point(|offset| *offset < up_to);
    Reach { up_to, messages: cursor.position.count_to(up_to) - finished }
}

/// Gives each of the first open messages a lease of its own.
pub(super) fn grant(cursor: &mut Cursor, messages: &[OpenMessage], lease: LeaseId, until: Time, now: Time) {
    let own_lease = |&OpenMessage { offset, .. }: &OpenMessage| OwnLease {
        offset,
        lease,
        until,
        deliveries: cursor.deliveries(offset).saturating_add(1),
        first_delivered_at: cursor.own_lease(offset).map_or(now, |earlier| earlier.first_delivered_at),
    };
    let granted = Vec::from_iter(messages.iter().map(own_lease));
    end_before(cursor, messages[messages.len() - 1].offset + 1);
    cursor.redeliveries_mut().own_leases.splice(..0, granted);
}

/// Forgets the own leases before an offset, since a new lease covers their messages.
pub(super) fn end_before(cursor: &mut Cursor, end: Offset) {
    if let Some(redeliveries) = &mut cursor.redeliveries {
        redeliveries.own_leases.retain(|own| own.offset >= end);
    }
}

/// Changes the update's cursor, unless the receipt has no effect.
pub(crate) fn settle(
    update: &mut CursorUpdate,
    Settle { receipt, action }: Settle,
    queue: &Queue,
    group: &GroupRecord,
    now: Time,
) -> Settled {
    let cursor = &mut update.cursor;
    let offset = receipt.offset;
    if offset < cursor.position || cursor.skips(offset) {
        return Settled::Gone;
    }
    // Once its lease has ended, the messages behind it may be in other hands, and it must not overtake them.
    let may_settle = |own: &OwnLease| own.lease == receipt.lease && (own.until > now || action == Action::Remove);
    if !cursor.own_lease(offset).is_some_and(may_settle) {
        return Settled::Outdated;
    }

    let was_first = offset == cursor.position;
    let redeliveries = cursor.redeliveries_mut();
    if let Action::HoldFor(seconds) = action {
        let own = redeliveries.own_leases.iter_mut().find(|own| own.offset == offset).expect("it was found above");
        own.until = now.plus(seconds.into());
    } else {
        redeliveries.own_leases.retain(|own| own.offset != offset);
        redeliveries.skipped.push(offset);
    }
    if action == Action::Complete {
        cursor.consumed += 1;
        update.progress.add(&completion(&[receipt.message()], None, queue, group, now));
    }
    if was_first {
        follow_first_open(cursor, now);
    }
    Settled::Applied
}

/// Moves the cursor past what is finished, and lets its hold repeat the lease of the message that is then first.
fn follow_first_open(cursor: &mut Cursor, now: Time) {
    let mut position = cursor.position;
    while cursor.skips(position) {
        position = position + 1;
    }
    cursor.hold = match cursor.own_lease(position).filter(|first| first.until > now) {
        Some(&OwnLease { lease, until, .. }) => {
            let last = cursor.own_leases().take_while(|own| own.lease == lease).last();
            Hold::Leased { lease, end: last.map_or(position, |own| own.offset) + 1, until }
        }
        None => Hold::Free,
    };
    cursor.advance_to(position);
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time(1_000_000_000);

    fn cursor(skipped: impl IntoIterator<Item = i64>, leased: &[i64]) -> Cursor {
        let own = |offset: &i64| OwnLease {
            offset: Offset(*offset),
            lease: LeaseId(2),
            until: NOW.plus(1.0),
            deliveries: 1,
            first_delivered_at: NOW,
        };
        let mut cursor = Cursor { position: Offset(10), ..Cursor::default() };
        cursor.redeliveries_mut().skipped = skipped.into_iter().map(Offset).collect();
        cursor.redeliveries_mut().own_leases = leased.iter().map(own).collect();
        cursor
    }

    #[test]
    fn a_claim_reaches_past_what_is_finished_and_stops_at_a_live_lease() {
        let reached = |up_to, messages| Reach { up_to: Offset(up_to), messages };
        assert_eq!(reach(&cursor([13, 11, 4], &[]), 3, Offset(99), NOW), reached(15, 3));
        assert_eq!(reach(&cursor([13, 11], &[]), 3, Offset(14), NOW), reached(14, 2));
        assert_eq!(reach(&cursor([11], &[13]), 5, Offset(99), NOW), reached(13, 2));
        assert_eq!(reach(&cursor([11], &[13]), 5, Offset(99), NOW.plus(1.0)), reached(16, 5));
    }

    #[test]
    fn a_partition_runs_only_so_far_ahead_of_a_message_that_is_never_finished() {
        let finished = |count: usize| cursor(11..11 + count as i64, &[]);
        assert_eq!(reach(&finished(MOST_SKIPPED - 1), 10, Offset(9999), NOW).messages, 10);
        assert_eq!(reach(&finished(MOST_SKIPPED), 10, Offset(9999), NOW).messages, 1);
    }
}
