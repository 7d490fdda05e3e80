//! What a pop asks for.

/// What a pop has room for.
#[derive(Clone, Copy, Debug)]
pub struct PopLimits {
    messages: usize,
    partitions: usize,
    has_taken_any: bool,
}

impl PopLimits {
    pub const fn new(messages: usize, partitions: usize) -> Self {
        Self { messages, partitions, has_taken_any: false }
    }

    pub fn messages(&self) -> usize {
        self.messages
    }

    pub fn partitions(&self) -> usize {
        self.partitions
    }

    pub(crate) fn is_met(&self) -> bool {
        self.messages == 0 || self.partitions == 0
    }

    pub(super) fn has_taken_any(&self) -> bool {
        self.has_taken_any
    }

    pub(super) fn count_messages(&mut self, count: usize) {
        self.messages -= count;
        self.has_taken_any |= count > 0;
    }

    pub(super) fn count_partition(&mut self) {
        self.partitions -= 1;
    }
}

/// How a pop wants its messages.
#[derive(Clone, Copy, Debug)]
pub enum Terms {
    /// Without `seconds`, the queue's lease time holds.
    Lease {
        seconds: Option<u32>,
    },
    /// Each message gets a lease of its own, even in an ordered queue, and is settled by its receipt. It may last 0 s.
    OwnLeases {
        seconds: u32,
    },
    AutoAck,
}

impl Terms {
    pub(crate) fn is_lease(self) -> bool {
        !matches!(self, Self::AutoAck)
    }
}
