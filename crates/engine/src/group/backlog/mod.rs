//! The messages after a group's cursors, and which partitions a pop may take them from.

mod exceptions;
mod partition;
mod partitions;
mod reach;
mod turns;

pub(crate) use partition::HoldRules;
pub(crate) use partitions::{ClaimEnding, CursorView, Partitions, Reserved};
