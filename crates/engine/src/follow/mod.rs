//! Keeping the catalog and the groups' states in step with the storage.

mod follower;
mod positions;
mod scans;

pub use follower::JOURNAL_KEPT;
pub(crate) use follower::{Follower, NewlyStaged};
pub(crate) use positions::Positions;
pub(crate) use scans::Scans;
