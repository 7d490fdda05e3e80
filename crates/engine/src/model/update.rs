//! What updates of cursors and of open ranges have in common.

use freshq_protocol::Time;

/// What must be true for an update to apply. Of a lease or a rest, the storage's clock decides, whatever a broker believes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    None,
    HoldIsLive,
    HoldHasEnded,
    /// For a cursor in a [plain](super::Commit::is_plain) commit: it reaches, with its lease, just to the end of a
    /// segment that the same commit appends.
    JustAppended,
}

/// What the engine notes once an update has been applied. It is not stored.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub completed: usize,
    /// Of the completed messages, those that had waited longer than the group's promise.
    pub late: usize,
    /// Messages that ran out of retries in a queue that keeps no dead letters.
    pub dropped: usize,
    /// Messages whose consumer has asked for them again after a delay.
    pub put_off: usize,
    /// Messages whose lease had run out.
    pub expired: usize,
    /// The longest wait that the update ends, in seconds.
    pub longest_wait: f64,
    /// When the message at the new position was created, if that is known.
    pub oldest: Option<Time>,
}

impl Progress {
    pub(crate) fn add(&mut self, other: &Self) {
        self.completed += other.completed;
        self.late += other.late;
        self.dropped += other.dropped;
        self.put_off += other.put_off;
        self.expired += other.expired;
        self.longest_wait = self.longest_wait.max(other.longest_wait);
    }
}
