//! The protocol's UUIDs are made of the store's integers, so none needs storing.

use freshq_store::{GroupId, LeaseId, Offset, PartitionId, QueueId};
use uuid::Uuid;

use crate::error::{Error, Result};

/// What an id stands for. It fills the top of the second half, which offsets never reach.
#[derive(Clone, Copy)]
enum Kind {
    Message,
    Partition,
    Queue,
    Lease,
    DeadLetter,
}

const DETAIL_BITS: u32 = 58;

/// A version 8 UUID of a 60-bit number, a kind and a 58-bit detail.
fn pack(number: i64, kind: Kind, detail: i64) -> Uuid {
    let number = number as u64;
    let high = (number >> 12) << 16 | 0x8000 | number & 0xfff;
    Uuid::from_u64_pair(high, 1 << 63 | (kind as u64) << DETAIL_BITS | detail as u64)
}

/// None for a well-formed UUID that this kind never has.
fn unpack(field: &str, text: &str, kind: Kind) -> Result<Option<(i64, i64)>> {
    let id = Uuid::try_parse(text).map_err(|_| Error::invalid(field, "must be a UUID"))?;
    let (high, low) = id.as_u64_pair();
    let (number, detail) = (((high >> 16) << 12 | high & 0xfff) as i64, (low & ((1 << DETAIL_BITS) - 1)) as i64);
    Ok((pack(number, kind, detail) == id).then_some((number, detail)))
}

pub(crate) fn message(partition: PartitionId, offset: Offset) -> Uuid {
    pack(partition, Kind::Message, offset)
}

pub(crate) fn partition(partition: PartitionId) -> Uuid {
    pack(partition, Kind::Partition, 0)
}

pub(crate) fn queue(queue: QueueId) -> Uuid {
    pack(queue.into(), Kind::Queue, 0)
}

pub(crate) fn dead_letter(id: i64) -> Uuid {
    pack(id, Kind::DeadLetter, 0)
}

/// An unknown id gives 0, which no partition has.
pub(crate) fn parse_partition(text: &str) -> Result<PartitionId> {
    Ok(unpack("partitionId", text, Kind::Partition)?.map_or(0, |(partition, _)| partition))
}

pub(crate) fn parse_dead_letter(text: &str) -> Result<i64> {
    Ok(unpack("id", text, Kind::DeadLetter)?.map_or(0, |(id, _)| id))
}

/// A lease as a client holds it. It names a group, so an ack need not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lease {
    pub(crate) id: LeaseId,
    /// The group of its first partition. In discovery, others may belong to groups of the same name.
    pub(crate) group: GroupId,
}

impl Lease {
    /// The lowest bit remembers whether it covers one message alone, which can then be blamed for its expiry.
    pub(crate) fn new(group: GroupId, alone: bool) -> Self {
        Self { id: fastrand::i64(1..1 << 59) << 1 | i64::from(alone), group }
    }

    pub(crate) fn was_alone(id: LeaseId) -> bool {
        id & 1 == 1
    }

    /// An unknown id gives a lease that nobody holds.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let (id, group) = unpack("leaseId", text, Kind::Lease)?.unwrap_or((-1, 0));
        Ok(Self { id, group: group as GroupId })
    }

    pub(crate) fn uuid(self) -> Uuid {
        pack(self.id, Kind::Lease, self.group.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_reads_back_only_as_its_own_kind() {
        let lease = Lease::new(7, true);
        assert_eq!(Lease::parse(&lease.uuid().to_string()).unwrap(), lease);
        assert_eq!(parse_partition(&partition(1 << 40).to_string()).unwrap(), 1 << 40);
        assert_eq!(parse_partition(&message(5, 0).to_string()).unwrap(), 0);
        assert!(parse_partition("5").is_err());
    }
}
