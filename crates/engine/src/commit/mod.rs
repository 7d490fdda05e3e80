//! Sends the commits of all requests to the storage, merged into few statements, and tells the caches and the groups
//! what was committed.

mod committer;
mod merge;
mod outcome;
mod record;
mod writer;

pub(crate) use committer::Committer;
pub(crate) use outcome::{Landed, Outcome, Outcomes, Share};
pub(crate) use record::Recorder;
