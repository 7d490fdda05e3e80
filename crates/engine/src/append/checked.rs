//! What is known of a request's ids once they have been compared with those in a partition's window.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use freshq_protocol::Time;

use super::head::Head;
use crate::model::{Append, Frames, IdHash, Offset, Version};
use crate::storage::IdRun;

#[derive(Clone, Debug, Default)]
pub(crate) struct Checked {
    pub(super) head_version: Version,
    /// The incoming ids that are in the window.
    pub(super) stored: HashMap<IdHash, Copies>,
    /// None if the partition has no window.
    pub(super) up_to: Option<Offset>,
}

/// Where a window has an id. There are several copies after a replay, or in a ledger whose id has a new owner.
#[derive(Clone, Copy, Debug)]
pub(super) struct Copies {
    pub(super) first: Offset,
    pub(super) last: Offset,
}

impl Checked {
    pub(crate) fn without_looking(head: &Head) -> Self {
        Self { head_version: head.version(), ..Self::default() }
    }

    pub(crate) fn last_copy_of(&self, id: IdHash) -> Option<Offset> {
        self.stored.get(&id).map(|copies| copies.last)
    }

    /// An append that applies only if none of the frames' ids has been appended since the check.
    pub(crate) fn append(&self, head: &Head, frames: Arc<Frames>) -> Append {
        let partition = head.partition.clone();
        Append { partition, head_version: self.head_version, checked_up_to: self.up_to, frames, encoded: None }
    }
}

/// Adds to `stored` each wanted id that the runs have within the window.
pub(super) fn note_matches(
    head: &Head,
    runs: &[IdRun],
    wanted: &HashSet<IdHash>,
    stored: &mut HashMap<IdHash, Copies>,
    now: Time,
) {
    for run in runs.iter().filter(|run| now.since(run.created_at) < f64::from(head.window_seconds)) {
        for (offset, id) in run.with_offsets().filter(|(_, id)| wanted.contains(id)) {
            let copies = stored.entry(*id).or_insert(Copies { first: offset, last: offset });
            copies.first = copies.first.min(offset);
            copies.last = copies.last.max(offset);
        }
    }
}
