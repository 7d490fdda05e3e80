//! Keeping the catalog and the groups' states in step with the storage.

mod alarms;
mod follower;
mod news;
mod positions;
mod scans;

pub(crate) use alarms::Alarms;
pub use follower::JOURNAL_KEPT;
pub(crate) use follower::{Follower, NewlyStaged};
pub(crate) use news::News;
pub(crate) use positions::{Positions, RowKey};
pub(crate) use scans::Scans;
