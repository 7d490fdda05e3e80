//! From committed segments to consumers, and their answers back.

mod ack;
mod claim;
mod extend;
mod moves;
mod overdue;
mod pop;
mod segments;
mod settle;
mod trouble;

pub(crate) use ack::{AckSet, Acked, Verdict};
pub(crate) use claim::{Delivery, Run};
pub(crate) use moves::Step;
pub(crate) use pop::{Pop, Source};
pub(crate) use segments::{ReadJob, SegmentCache};
pub(crate) use trouble::is_suspect;
