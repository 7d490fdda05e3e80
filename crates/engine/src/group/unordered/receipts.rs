//! What a receipt does to its message in an open range.

use freshq_protocol::Time;

use crate::group::leased::is_late;
use crate::group::receipts::{Action, Receipt, Settle, Settled};
use crate::model::{Condition, GroupRecord, MessageState, Places, Queue, RangeUpdate, Transition};

/// Adds to the update, unless the receipt has no effect.
pub(crate) fn settle_receipt(
    update: &mut RangeUpdate,
    Settle { receipt, action }: Settle,
    queue: &Queue,
    group: &GroupRecord,
    now: Time,
) -> Settled {
    let Some(&state) = update.base.state_of(receipt.offset) else { return Settled::Gone };
    let place = update.base.first.count_to(receipt.offset);
    if update.transitions.iter().any(|earlier| earlier.to.is_none() && earlier.places.contains(place)) {
        return Settled::Gone;
    }
    if !is_newest(&receipt, &state) {
        return Settled::Outdated;
    }
    let to = match action {
        Action::Complete | Action::Remove => None,
        // Without a lease, its next delivery does not count as one after an expiry.
        Action::HoldFor(0) => Some(MessageState { lease: None, until: now, ..state }),
        Action::HoldFor(seconds) => {
            Some(MessageState { lease: Some(receipt.lease), until: now.plus(seconds.into()), ..state })
        }
    };
    // Its lease need not be live, since nobody else has been given the message while it is in this state.
    Transition { places: Places::one(place), from: state, condition: Condition::None, to }
        .add_to(&mut update.transitions);
    if action == Action::Complete {
        update.progress.completed += 1;
        update.progress.late += usize::from(is_late(&receipt.message(), queue, group, state.open_since()));
    }
    Settled::Applied
}

/// A message that was given back has no lease, and only its count tells whether it has been delivered since.
fn is_newest(receipt: &Receipt, state: &MessageState) -> bool {
    state.lease.map_or(state.deliveries == receipt.attempt, |lease| lease == receipt.lease)
}
