//! A receipt names one delivery of one message. It settles that message and no other, in a queue of either kind.

use freshq_protocol::Time;

use super::leased::OpenMessage;
use crate::model::{IdHash, LeaseId, Offset, PartitionId};

/// It holds all that settling needs, so no message is read for that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub partition: PartitionId,
    pub offset: Offset,
    pub lease: LeaseId,
    /// Which delivery of the message it was, from 1.
    pub attempt: u32,
    pub created_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Complete,
    /// Ends the lease so many seconds from now, be that sooner or later than before. 0 gives the message back.
    HoldFor(u32),
    /// Finishes a message that moves to another queue. It does not count as completed, and needs no live lease.
    Remove,
}

#[derive(Clone, Copy, Debug)]
pub struct Settle {
    pub receipt: Receipt,
    pub action: Action,
}

/// What came of one receipt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settled {
    Applied,
    /// The message was finished or deleted before.
    Gone,
    /// The message has been delivered again or, in an ordered queue, its lease has ended. It stays.
    Outdated,
}

impl Receipt {
    /// As much of its message as the figures of lateness need.
    pub(super) fn message(&self) -> OpenMessage {
        OpenMessage {
            offset: self.offset,
            created_at: self.created_at,
            id: IdHash([0; 16]),
            bytes: 0,
            is_replay: false,
        }
    }
}
