use freshq_protocol::AckStatus;

use crate::group::answers::Answer;
use crate::grouping::indexes_by_key;
use crate::model::{IdHash, Lease, PartitionId};

#[derive(Clone, Copy, Debug)]
pub struct Ack<'a> {
    pub partition: PartitionId,
    pub lease: Option<Lease>,
    /// Without a name it is the lease's group, and without a lease too it is queue mode.
    pub group: Option<&'a str>,
    pub id: IdHash,
    pub status: AckStatus,
    /// For how long the message rests before it comes again. In an ordered queue its partition rests with it.
    pub delay_ms: Option<u32>,
    /// Kept if the message becomes a dead letter.
    pub error: Option<&'a str>,
}

/// What came of one ack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acked {
    Applied {
        lease_released: bool,
    },
    DeadLettered,
    /// Another ack of the request ended the lease before this message, so it comes again.
    Overruled,
    /// The message was completed before, and nothing has changed.
    AlreadyCompleted,
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the group has no cursor on this partition")]
    NoCursor,
    #[error("the lease has expired, was released or is another's")]
    LeaseLost,
    #[error("the transactionId is not among the open messages of the lease")]
    NotInLease,
    #[error("the message has been delivered before, so the ack must name its leaseId")]
    LeaseNotNamed,
    #[error("it was completed before")]
    AlreadyCompleted,
    #[error("an earlier message of its lease is not completed, so it comes again")]
    Overruled,
}

/// How acks name their cursor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Address<'a> {
    pub(super) partition: PartitionId,
    pub(super) lease: Option<Lease>,
    pub(super) group: Option<&'a str>,
}

pub(crate) struct AckSet<'a> {
    pub(super) address: Address<'a>,
    /// Each ack's index in the request.
    pub(super) indexes: Vec<usize>,
    pub(super) answers: Vec<Answer>,
}

impl<'a> Ack<'a> {
    fn address(&self) -> Address<'a> {
        Address { partition: self.partition, lease: self.lease, group: self.group }
    }

    fn answer(&self) -> Answer {
        Answer { id: self.id, status: self.status, delay_ms: self.delay_ms }
    }
}

/// Sorts the acks at these indexes into sets.
pub(crate) fn gather<'a>(acks: &[Ack<'a>], indexes: &[usize]) -> Vec<AckSet<'a>> {
    let to_set = |mut chosen: Vec<usize>| {
        for index in &mut chosen {
            *index = indexes[*index];
        }
        let answers = chosen.iter().map(|index| acks[*index].answer()).collect();
        AckSet { address: acks[chosen[0]].address(), answers, indexes: chosen }
    };
    indexes_by_key(indexes, |index| acks[*index].address()).into_iter().map(to_set).collect()
}
