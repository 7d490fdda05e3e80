//! Turns what a pop has reserved into a delivery.

mod handover;
mod ordered;
mod pick;
mod task;
mod unordered;

pub(super) use handover::{StandingBy, append_and_hand_over};
pub(super) use ordered::{OrderedClaim, Slot};
pub(super) use pick::Pick;
pub(super) use task::{Claimed, PAUSE_WHILE_LOCKED, hand_back, run_to_its_end};
pub(super) use unordered::UnorderedClaim;
