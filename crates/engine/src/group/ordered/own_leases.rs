//! Messages of an ordered partition that are leased and settled one by one.
//!
//! They are still handed out in order: from the cursor on, up to the first whose lease lives. But they may be finished
//! in any order, and each has its own deadline. All of that is kept in the cursor, so its version guards it.

use freshq_protocol::Time;

use crate::group::leased::{OpenMessage, completion};
use crate::group::receipts::{Action, Settle, Settled};
use crate::model::{Cursor, CursorUpdate, GroupRecord, Hold, LeaseId, Offset, OwnLease, Queue};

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
