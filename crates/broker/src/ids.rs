//! The protocol's UUIDs. They are made of the storage's integers, so none needs storing.

use freshq_engine::model::{DeadLetterId, Frame, GroupId, Lease, LeaseId, Offset, PartitionId, QueueId};
use uuid::Uuid;

use crate::error::{Error, Result};

/// A well-formed UUID that freshq never made stands for this number, which nothing has.
const UNKNOWN: i64 = -1;

const DETAIL_BITS: u32 = 58;
const VERSION_8: u64 = 0x8000;
const VARIANT: u64 = 1 << 63;

/// What an id stands for. Clients hold ids across upgrades, so these numbers must stay.
#[derive(Clone, Copy)]
enum Kind {
    Message = 0,
    Partition = 1,
    Queue = 2,
    Lease = 3,
    DeadLetter = 4,
}

/// What a UUID holds besides its kind.
struct Contents {
    /// 60 bits, around the UUID's version in its first half.
    number: i64,
    /// 58 bits, after the variant and the kind in its second half.
    detail: i64,
}

fn pack(kind: Kind, Contents { number, detail }: &Contents) -> Uuid {
    let number = *number as u64;
    let high = (number >> 12) << 16 | VERSION_8 | number & 0xfff;
    let low = VARIANT | (kind as u64) << DETAIL_BITS | *detail as u64;
    Uuid::from_u64_pair(high, low)
}

fn unpack(kind: Kind, field: &str, text: &str) -> Result<Contents> {
    let id = Uuid::try_parse(text).map_err(|_| Error::invalid(field, "must be a UUID"))?;
    let (high, low) = id.as_u64_pair();
    let number = ((high >> 16) << 12 | high & 0xfff) as i64;
    let detail = (low & ((1 << DETAIL_BITS) - 1)) as i64;
    let contents = Contents { number, detail };
    Ok(if pack(kind, &contents) == id { contents } else { Contents { number: UNKNOWN, detail: UNKNOWN } })
}

pub(crate) fn message(partition: PartitionId, offset: Offset) -> Uuid {
    pack(Kind::Message, &Contents { number: partition.0, detail: offset.0 })
}

/// For a message that brings no id. `Uuid::new_v4` would make a system call for each.
pub(crate) fn random() -> Uuid {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid()
}

/// A message that came from a timer has the id that was promised when the timer was set.
pub(crate) fn stored_message(partition: PartitionId, offset: Offset, frame: Frame<'_>) -> Uuid {
    frame.own_id().unwrap_or_else(|| message(partition, offset))
}

pub(crate) fn partition(partition: PartitionId) -> Uuid {
    pack(Kind::Partition, &Contents { number: partition.0, detail: 0 })
}

pub(crate) fn queue(queue: QueueId) -> Uuid {
    pack(Kind::Queue, &Contents { number: queue.0.into(), detail: 0 })
}

pub(crate) fn dead_letter(letter: DeadLetterId) -> Uuid {
    pack(Kind::DeadLetter, &Contents { number: letter.0, detail: 0 })
}

pub(crate) fn lease(lease: Lease) -> Uuid {
    pack(Kind::Lease, &Contents { number: lease.id.0, detail: lease.group.0.into() })
}

pub(crate) fn parse_partition(text: &str) -> Result<PartitionId> {
    Ok(PartitionId(unpack(Kind::Partition, "partitionId", text)?.number))
}

pub(crate) fn parse_dead_letter(text: &str) -> Result<DeadLetterId> {
    Ok(DeadLetterId(unpack(Kind::DeadLetter, "id", text)?.number))
}

pub(crate) fn parse_lease(text: &str) -> Result<Lease> {
    let Contents { number, detail } = unpack(Kind::Lease, "leaseId", text)?;
    Ok(Lease { id: LeaseId(number), group: GroupId(detail as i32) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_reads_back_only_as_its_own_kind() {
        let held = Lease { id: LeaseId((1 << 60) - 1), group: GroupId(7) };
        assert_eq!(parse_lease(&lease(held).to_string()).unwrap(), held);
        let far = PartitionId(1 << 40);
        assert_eq!(parse_partition(&partition(far).to_string()).unwrap(), far);
        assert_eq!(parse_partition(&message(far, Offset(0)).to_string()).unwrap(), PartitionId(UNKNOWN));
        assert!(parse_partition("5").is_err());
    }
}
