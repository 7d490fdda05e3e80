//! Ordered delivery: a lease covers the messages from a partition's cursor on, and a partition has one lease at a time.

mod claim;
pub(crate) mod own_leases;
mod settle;

pub(crate) use claim::{ClaimPlan, Reservation};
pub(crate) use settle::{Settlement, UnnamedAck, settle};
