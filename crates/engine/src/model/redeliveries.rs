//! What a cursor remembers of the messages after it that came back, or that fare differently from their neighbours.

use freshq_protocol::Time;

use super::ids::{LeaseId, Offset};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Redeliveries {
    /// The message that was last acked as failed.
    pub failures: Option<Failures>,
    /// How often messages were delivered and came back, for any reason.
    pub returned: ReturnCounts,
    /// How often they came back because a lease expired.
    pub expired: ReturnCounts,
    /// Messages that were finished while earlier ones were still open: as dead letters, or by their receipts.
    pub skipped: Vec<Offset>,
    /// By offset. Each stays after it has ended, until its message is finished or delivered again.
    pub own_leases: Vec<OwnLease>,
    /// The lease during which an ack was refused because it named no lease.
    pub refused_unnamed_ack: Option<LeaseId>,
}

/// The lease of a message that is settled by itself. While the message is at the cursor, the cursor's hold repeats it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwnLease {
    pub offset: Offset,
    pub lease: LeaseId,
    pub until: Time,
    pub deliveries: u32,
    pub first_delivered_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failures {
    pub offset: Offset,
    pub count: u32,
}

impl Redeliveries {
    pub fn failures_of(&self, offset: Offset) -> u32 {
        self.failures.filter(|failures| failures.offset == offset).map_or(0, |failures| failures.count)
    }

    pub(super) fn forget_before(&mut self, position: Offset, unfinished_lease: Option<LeaseId>) {
        self.failures.take_if(|failures| failures.offset < position);
        self.returned.0.retain(|count| count.before > position);
        self.expired.0.retain(|count| count.before > position);
        self.skipped.retain(|offset| *offset >= position);
        self.own_leases.retain(|own| own.offset >= position);
        if self.expired.0.is_empty() && self.refused_unnamed_ack != unfinished_lease {
            self.refused_unnamed_ack = None;
        }
    }
}

/// A lease always begins at the cursor, so what comes back is everything before some offset. That takes one
/// count for each such offset, and not one for each message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReturnCounts(pub Vec<ReturnCount>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReturnCount {
    pub before: Offset,
    pub times: u32,
}

impl ReturnCounts {
    /// Past this many, the two that reach furthest are joined, which counts a few messages too low.
    const MOST: usize = 16;

    /// Notes that every open message before an offset came back once more.
    pub fn add(&mut self, before: Offset) {
        let counts = &mut self.0;
        match counts.binary_search_by_key(&before, |count| count.before) {
            Ok(index) => counts[index].times = counts[index].times.saturating_add(1),
            Err(index) => counts.insert(index, ReturnCount { before, times: 1 }),
        }
        if counts.len() > Self::MOST {
            let furthest = counts.remove(Self::MOST);
            counts[Self::MOST - 1].times += furthest.times;
        }
    }

    pub fn of(&self, offset: Offset) -> u32 {
        self.0.iter().filter(|count| offset < count.before).map(|count| count.times).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_counts_every_lease_that_reached_it() {
        let mut counts = ReturnCounts::default();
        for end in [5, 2, 5] {
            counts.add(Offset(end));
        }
        assert_eq!([1, 2, 5].map(|offset| counts.of(Offset(offset))), [3, 2, 0]);
    }

    #[test]
    fn the_counts_stay_few_and_the_first_message_stays_exact() {
        let mut counts = ReturnCounts::default();
        for end in 1..=100 {
            counts.add(Offset(end));
        }
        assert_eq!(counts.0.len(), ReturnCounts::MOST);
        assert_eq!(counts.of(Offset(0)), 100);
    }
}
