use crate::model::Offset;

/// What came of one append or one cursor update.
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

/// What came of each part of one request's commit, in the order given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outcomes {
    /// With the offset of each one's first message.
    pub(crate) appends: Vec<Outcome<Offset>>,
    pub(crate) cursor_updates: Vec<Outcome<()>>,
}
