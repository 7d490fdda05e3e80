//! The column `cohorts` of an open range: a [`Stored`] in postcard's encoding. Its first byte is the variant, so a
//! later format is a new variant.

use freshq_engine::model::{Cohort, LeaseId, MessageState, Places};
use freshq_protocol::Time;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
enum Stored {
    Format1(Vec<StoredCohort>),
}

/// The order of the fields is the format. Times are microseconds since 1970.
#[derive(Serialize, Deserialize)]
struct StoredCohort {
    places: u128,
    lease: Option<i64>,
    until: i64,
    deliveries: u32,
    failures: u32,
    expiries: u32,
    first_delivered_at: Option<i64>,
    refused_unnamed_ack: Option<i64>,
}

pub(super) fn encode(cohorts: &[Cohort]) -> Vec<u8> {
    let stored = |&Cohort { places, state }| StoredCohort {
        places: places.0,
        lease: state.lease.map(|lease| lease.0),
        until: state.until.0,
        deliveries: state.deliveries,
        failures: state.failures,
        expiries: state.expiries,
        first_delivered_at: state.first_delivered_at.map(|time| time.0),
        refused_unnamed_ack: state.refused_unnamed_ack.map(|lease| lease.0),
    };
    postcard::to_stdvec(&Stored::Format1(cohorts.iter().map(stored).collect())).expect("a vector can always grow")
}

pub(super) fn decode(bytes: &[u8]) -> Option<Vec<Cohort>> {
    let Stored::Format1(cohorts) = postcard::from_bytes(bytes).ok()?;
    let read = |stored: StoredCohort| Cohort {
        places: Places(stored.places),
        state: MessageState {
            lease: stored.lease.map(LeaseId),
            until: Time(stored.until),
            deliveries: stored.deliveries,
            failures: stored.failures,
            expiries: stored.expiries,
            first_delivered_at: stored.first_delivered_at.map(Time),
            refused_unnamed_ack: stored.refused_unnamed_ack.map(LeaseId),
        },
    };
    Some(cohorts.into_iter().map(read).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_stays_readable() {
        let state =
            MessageState { failures: 2, ..MessageState::ready_at(Time(0)).leased(LeaseId(7), Time(9), Time(4)) };
        let cohorts = vec![Cohort { places: Places::from_iter([0, 7]), state }];
        let stored = [0, 1, 0x81, 0x01, 1, 14, 18, 1, 2, 0, 1, 8, 0];
        assert_eq!(decode(&stored), Some(cohorts.clone()));
        assert_eq!(encode(&cohorts), stored);
        assert_eq!(decode(&stored[..5]), None);
    }
}
