//! Every message carries its place in its transaction id, so the payloads can be the user's own.

use hdrhistogram::Histogram;
use serde::Serialize;
use uuid::Uuid;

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
    /// For each group and stream, the sequence that is due.
    due: Vec<Vec<u64>>,
    in_order: u64,
    faults: Faults,
    pub(super) micros: Histogram<u64>,
}

impl Check {
    pub(super) fn new(groups: usize, streams: usize) -> Self {
        Self { due: vec![vec![0; streams]; groups], in_order: 0, faults: Faults::default(), micros: super::histogram() }
    }

    pub(super) fn see(&mut self, group: usize, stamps: impl Iterator<Item = Stamp>, now_micros: u64) {
        for stamp in stamps {
            match self.due[group].get_mut(stamp.stream as usize) {
                Some(due) if stamp.sequence < *due => self.faults.repeated += 1,
                Some(due) => {
                    self.faults.misordered += u64::from(stamp.sequence > *due);
                    (*due, self.in_order) = (stamp.sequence + 1, self.in_order + 1);
                }
                None => self.faults.misordered += 1,
            }
            self.micros.saturating_record(now_micros.saturating_sub(stamp.micros));
        }
    }

    pub(super) fn faults(&self, pushed: u64) -> Faults {
        Faults { lost: (pushed * self.due.len() as u64).saturating_sub(self.in_order), ..self.faults }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(sequences: &[u64]) -> Faults {
        let mut check = Check::new(1, 2);
        check.see(
            0,
            sequences.iter().map(|&sequence| Stamp::read(&Stamp { stream: 1, sequence, micros: 9 }.write())),
            10,
        );
        check.faults(3)
    }

    #[test]
    fn each_planted_fault_is_found() {
        assert_eq!(faults(&[0, 1, 2]), Faults::default());
        assert_eq!(faults(&[0, 1]).lost, 1);
        assert_eq!(faults(&[0, 1, 1, 2]).repeated, 1);
        assert_eq!(faults(&[0, 2, 1]).misordered, 1);
    }
}
