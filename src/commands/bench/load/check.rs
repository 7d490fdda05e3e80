//! Every message carries its place in its transaction id, so the payloads can be the user's own.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use serde::Serialize;
use uuid::Uuid;

/// What the scratch queue promises, and so what is checked.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Order {
    ByPartition,
    Unordered,
}

/// Multiplying by the one and then the other changes nothing. In between, an id compresses no better than a random one.
const SCRAMBLE: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
const UNSCRAMBLE: u128 = {
    let mut inverse = SCRAMBLE;
    let mut round = 0;
    while round < 6 {
        inverse = inverse.wrapping_mul(2u128.wrapping_sub(SCRAMBLE.wrapping_mul(inverse)));
        round += 1;
    }
    inverse
};
const LOW_48: u64 = (1 << 48) - 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stamp {
    pub(super) stream: u32,
    pub(super) sequence: u64,
    /// When it was meant to be sent.
    pub(super) micros: u64,
}

impl Stamp {
    pub(super) fn write(self) -> String {
        let plain = u128::from(self.micros) << 80 | u128::from(self.stream) << 48 | u128::from(self.sequence);
        Uuid::from_u128(plain.wrapping_mul(SCRAMBLE)).to_string()
    }

    pub(super) fn read(id: &str) -> Self {
        let plain = Uuid::try_parse(id).unwrap_or(Uuid::max()).as_u128().wrapping_mul(UNSCRAMBLE);
        Self { stream: (plain >> 48) as u32, sequence: plain as u64 & LOW_48, micros: (plain >> 80) as u64 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Faults {
    pub(crate) lost: u64,
    pub(crate) repeated: u64,
    pub(crate) misordered: u64,
}

pub(super) struct Check {
    order: Order,
    /// For each group and stream.
    arrivals: Vec<Vec<Arrivals>>,
    /// Over all groups, without repeats.
    arrived: u64,
    faults: Faults,
    pub(super) micros: Histogram<u64>,
}

/// Which messages of one stream a group has been given. Its size follows the gaps, not the messages after them.
#[derive(Clone, Default)]
struct Arrivals {
    /// One past the highest sequence that has come.
    end: u64,
    /// The sequences below `end` that have not come: from each key up to, but not including, its value.
    gaps: BTreeMap<u64, u64>,
}

enum Arrival {
    Newest,
    /// A later message of its stream came first.
    Overtaken,
    Repeated,
}

impl Check {
    pub(super) fn new(order: Order, groups: usize, streams: usize) -> Self {
        Self {
            order,
            arrivals: vec![vec![Arrivals::default(); streams]; groups],
            arrived: 0,
            faults: Faults::default(),
            micros: super::histogram(),
        }
    }

    pub(super) fn see(&mut self, group: usize, stamps: impl Iterator<Item = Stamp>, now_micros: u64) {
        for stamp in stamps {
            let arrivals = self.arrivals[group].get_mut(stamp.stream as usize);
            match arrivals.map(|arrivals| arrivals.add(stamp.sequence)) {
                Some(Arrival::Newest) => self.arrived += 1,
                Some(Arrival::Overtaken) => {
                    self.arrived += 1;
                    self.faults.misordered += u64::from(self.order == Order::ByPartition);
                }
                Some(Arrival::Repeated) => self.faults.repeated += 1,
                // No producer has this stream, so the message has no place in any order.
                None => self.faults.misordered += 1,
            }
            self.micros.saturating_record(now_micros.saturating_sub(stamp.micros));
        }
    }

    pub(super) fn faults(&self, pushed: u64) -> Faults {
        let expected = pushed * self.arrivals.len() as u64;
        Faults { lost: expected.saturating_sub(self.arrived), ..self.faults }
    }
}

impl Arrivals {
    fn add(&mut self, sequence: u64) -> Arrival {
        if sequence >= self.end {
            self.note_gap(self.end, sequence);
            self.end = sequence + 1;
            return Arrival::Newest;
        }
        match self.gaps.range(..=sequence).next_back() {
            Some((&from, &to)) if sequence < to => {
                self.gaps.remove(&from);
                self.note_gap(from, sequence);
                self.note_gap(sequence + 1, to);
                Arrival::Overtaken
            }
            _ => Arrival::Repeated,
        }
    }

    fn note_gap(&mut self, from: u64, to: u64) {
        if from < to {
            self.gaps.insert(from, to);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONE: Faults = Faults { lost: 0, repeated: 0, misordered: 0 };

    /// Of three messages that were pushed.
    fn faults(order: Order, sequences: &[u64]) -> Faults {
        let mut check = Check::new(order, 1, 2);
        let ids = sequences.iter().map(|&sequence| Stamp { stream: 1, sequence, micros: 9 }.write());
        check.see(0, ids.map(|id| Stamp::read(&id)), 10);
        check.faults(3)
    }

    #[test]
    fn each_planted_fault_is_found() {
        assert_eq!(faults(Order::ByPartition, &[0, 1, 2]), NONE);
        assert_eq!(faults(Order::ByPartition, &[0, 1]), Faults { lost: 1, ..NONE });
        assert_eq!(faults(Order::ByPartition, &[0, 1, 1, 2]), Faults { repeated: 1, ..NONE });
        assert_eq!(faults(Order::ByPartition, &[0, 2, 1]), Faults { misordered: 1, ..NONE });
    }

    #[test]
    fn a_fault_does_not_count_against_the_messages_after_it() {
        assert_eq!(faults(Order::ByPartition, &[1, 2]), Faults { lost: 1, ..NONE });
        assert_eq!(faults(Order::ByPartition, &[1, 2, 0]), Faults { misordered: 1, ..NONE });

        let mut arrivals = Arrivals::default();
        for sequence in (5..1000).chain([2]) {
            arrivals.add(sequence);
        }
        assert_eq!(arrivals.gaps, BTreeMap::from([(0, 2), (3, 5)]));
    }

    #[test]
    fn an_unordered_queue_must_still_give_each_message_once() {
        assert_eq!(faults(Order::Unordered, &[2, 0, 1]), NONE);
        assert_eq!(faults(Order::Unordered, &[2, 0]), Faults { lost: 1, ..NONE });
        assert_eq!(faults(Order::Unordered, &[2, 2, 0]), Faults { lost: 1, repeated: 1, ..NONE });
        assert_eq!(faults(Order::Unordered, &[2, 1, 0, 2]), Faults { repeated: 1, ..NONE });
    }
}
