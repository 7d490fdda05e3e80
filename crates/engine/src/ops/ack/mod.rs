//! Acks. Those of a request that concern one cursor are a *set*, which is decided and written as one.

mod dead_letters;
mod decide;
mod locate;
mod resends;
mod set;
mod write;

pub(super) use dead_letters::copy_dead_letters;
pub(super) use decide::{Change, Decision, decide};
pub(super) use locate::Sender;
pub use set::{Ack, Acked, Refusal};
pub(super) use set::{AckSet, gather};
pub(crate) use write::ack;
