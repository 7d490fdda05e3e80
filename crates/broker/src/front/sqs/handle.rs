//! A receipt handle is the engine's receipt as text, so any broker can take it and none stores it.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use freshq_engine::Receipt;
use freshq_engine::model::{LeaseId, Offset, PartitionId, QueueId};
use freshq_protocol::Time;
use xxhash_rust::xxh3::xxh3_64;

use super::fault::{Kind, Result};

/// Clients hold handles across upgrades, so the numbers, their order and the checksum must stay.
type Numbers = [u64; 7];
/// No id, offset or time is as large, and sums of smaller ones cannot overflow.
const NUMBER_LIMIT: u64 = 1 << 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Handle {
    pub(super) receipt: Receipt,
    pub(super) received_at: Time,
}

impl Handle {
    pub(super) fn text(&self, queue: QueueId) -> String {
        let Receipt { partition, offset, lease, attempt, created_at } = self.receipt;
        let numbers =
            [queue.0.into(), partition.0, offset.0, lease.0, attempt.into(), created_at.0, self.received_at.0];
        let bytes = numbers.map(i64::to_be_bytes);
        let bytes = bytes.as_flattened();
        BASE64_URL_SAFE_NO_PAD.encode([bytes, &checksum_of(bytes)].concat())
    }

    pub(super) fn parse(text: &str, queue: QueueId) -> Result<Self> {
        let invalid = || Kind::ReceiptHandleIsInvalid.because("ReceiptHandle: is not one of this queue's");
        let numbers = numbers_in(text).ok_or_else(invalid)?.map(|number| number as i64);
        let [its_queue, partition, offset, lease, attempt, created_at, received_at] = numbers;
        if its_queue != i64::from(queue.0) {
            return Err(invalid());
        }
        let receipt = Receipt {
            partition: PartitionId(partition),
            offset: Offset(offset),
            lease: LeaseId(lease),
            attempt: attempt as u32,
            created_at: Time(created_at),
        };
        Ok(Self { receipt, received_at: Time(received_at) })
    }
}

/// The checksum only tells a damaged handle from an old one. The random lease is what makes a handle hard to forge.
fn checksum_of(contents: &[u8]) -> [u8; 4] {
    (xxh3_64(contents) as u32).to_be_bytes()
}

fn numbers_in(text: &str) -> Option<Numbers> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
    let (contents, checksum) = bytes.split_at_checked(size_of::<Numbers>())?;
    let words: [[u8; 8]; _] = contents.as_chunks().0.try_into().ok()?;
    let numbers: Numbers = words.map(u64::from_be_bytes);
    let is_whole = *checksum == checksum_of(contents);
    (is_whole && numbers.iter().all(|number| *number < NUMBER_LIMIT)).then_some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_is_read_back_only_whole_and_for_its_queue() {
        let receipt = Receipt {
            partition: PartitionId(2),
            offset: Offset(3),
            lease: LeaseId((1 << 60) - 1),
            attempt: 5,
            created_at: Time(6),
        };
        let handle = Handle { receipt, received_at: Time(7) };
        let text = handle.text(QueueId(1));
        assert_eq!(Handle::parse(&text, QueueId(1)).unwrap(), handle);
        assert!(Handle::parse(&text, QueueId(2)).is_err());
        for place in 0..text.len() {
            let mut changed = text.clone();
            changed.replace_range(place..=place, if &text[place..=place] == "A" { "B" } else { "A" });
            assert!(Handle::parse(&changed, QueueId(1)).is_err() && Handle::parse(&text[..place], QueueId(1)).is_err());
        }
    }
}
