//! Acks. Those of a request that concern one cursor are a *set*, which is decided as one.

mod dead_letters;
mod decide;
mod decision;
mod locate;
mod ordered;
mod resends;
mod set;
mod unordered;
mod write;

pub(super) use dead_letters::copy_dead_letters;
pub(super) use decide::decide;
pub(super) use decision::{Change, Decision};
pub(super) use locate::Sender;
pub use set::{Ack, Acked, Refusal};
pub(super) use set::{AckSet, gather};
pub(crate) use write::ack;
