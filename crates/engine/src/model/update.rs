//! What updates of cursors and of open ranges have in common.

use freshq_protocol::Time;

/// What must be true of a stored lease or rest. The storage's clock decides, whatever a broker believes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    None,
    HoldIsLive,
    HoldHasEnded,
}

/// What the engine notes once an update has been applied. It is not stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub completed: usize,
    /// Of the completed messages, those that had waited longer than the group's promise.
    pub late: usize,
    /// When the message at the new position was created, if that is known.
    pub oldest: Option<Time>,
}
