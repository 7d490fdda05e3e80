use freshq_protocol::Time;

use crate::model::{EarlierTimer, KeyedRange, Offset};

/// What came of one append, take or update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome<T> {
    Applied(T),
    /// What it relied on has changed. It may be tried again once that has been read.
    Stale,
    /// Another transaction holds its row. It may be tried again after a pause.
    Locked,
}

impl<T> Outcome<T> {
    pub(crate) fn is_applied(&self) -> bool {
        matches!(self, Self::Applied(_))
    }
}

/// Where and when one request's messages were appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Landed {
    pub(crate) first: Offset,
    pub(crate) created_at: Time,
}

/// What one request got of a take that was applied, and that it may have shared with others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Share {
    /// The ranges that hold its messages, beside those of others.
    Ranges(Vec<KeyedRange>),
    /// The partition ended before its turn came, since another broker had taken from it.
    Nothing,
}

/// What came of each part of one request's commit, in the order given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outcomes {
    pub(crate) appends: Vec<Outcome<Landed>>,
    pub(crate) cursor_updates: Vec<Outcome<()>>,
    /// With each range as it is stored now.
    pub(crate) range_updates: Vec<Outcome<KeyedRange>>,
    pub(crate) takes: Vec<Outcome<Share>>,
    pub(crate) timer_changes: Vec<Option<EarlierTimer>>,
}

impl Outcomes {
    /// Whether each take and each update was applied.
    pub(crate) fn are_all_updated(&self) -> bool {
        self.cursor_updates.iter().all(Outcome::is_applied)
            && self.range_updates.iter().all(Outcome::is_applied)
            && self.takes.iter().all(Outcome::is_applied)
    }
}
