//! What is known of a request's ids once they have been compared with those in a partition's window.

use foldhash::{HashMap, HashSet};
use freshq_protocol::Time;

use super::head::Head;
use crate::model::{IdHash, Offset, Version};
use crate::storage::IdRun;

#[derive(Clone, Debug, Default)]
pub(crate) struct Checked {
    pub(super) head_version: Version,
    /// The incoming ids that are in the window, each with its first offset there.
    pub(super) stored: HashMap<IdHash, Offset>,
    /// None if the partition has no window.
    pub(super) up_to: Option<Offset>,
}

impl Checked {
    pub(crate) fn without_looking(head: &Head) -> Self {
        Self { head_version: head.version(), ..Self::default() }
    }
}

/// Adds to `stored` each wanted id that the runs have within the window.
pub(super) fn note_matches(
    head: &Head,
    runs: &[IdRun],
    wanted: &HashSet<IdHash>,
    stored: &mut HashMap<IdHash, Offset>,
    now: Time,
) {
    for run in runs.iter().filter(|run| now.since(run.created_at) < f64::from(head.window_seconds)) {
        for (offset, id) in run.with_offsets().filter(|(_, id)| wanted.contains(id)) {
            stored.entry(*id).and_modify(|first| *first = offset.min(*first)).or_insert(offset);
        }
    }
}
