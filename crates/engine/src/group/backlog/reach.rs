//! How far a claim may go in a partition whose messages are leased and finished one by one.

use freshq_protocol::Time;

use crate::model::{Cursor, Offset};

/// With this many finished behind one that is not, a partition hands out no new ones. That bounds the cursor's size.
const MOST_SKIPPED: usize = 1000;

/// How far a claim may go.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Reach {
    pub(super) up_to: Offset,
    /// The open messages before that offset.
    pub(super) messages: usize,
}

/// The first `most` open messages before `end`, as far as the first one that is still leased.
pub(super) fn reach(cursor: &Cursor, most: usize, end: Offset, now: Time) -> Reach {
    let mut skipped = Vec::from_iter(cursor.skipped());
    skipped.sort_unstable();
    let first_leased = cursor.own_leases().find(|own| own.offset > cursor.position && own.until > now);
    let mut end = first_leased.map_or(end, |own| end.min(own.offset));
    if skipped.len() >= MOST_SKIPPED {
        end = end.min(skipped[skipped.len() - 1] + 1);
    }
    let widen = |up_to: Offset, finished: &Offset| if *finished < up_to { up_to + 1 } else { up_to };
    let up_to = skipped.iter().fold(cursor.position + most, widen).min(end);
    let finished = skipped.partition_point(|offset| *offset < up_to);
    Reach { up_to, messages: cursor.position.count_to(up_to) - finished }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{LeaseId, OwnLease};

    const NOW: Time = Time(1_000_000_000);

    fn cursor(skipped: impl IntoIterator<Item = i64>, leased: &[i64]) -> Cursor {
        let own = |offset: &i64| OwnLease {
            offset: Offset(*offset),
            lease: LeaseId(2),
            until: NOW.plus(1.0),
            deliveries: 1,
            first_delivered_at: NOW,
        };
        let mut cursor = Cursor { position: Offset(10), ..Cursor::default() };
        cursor.redeliveries_mut().skipped = skipped.into_iter().map(Offset).collect();
        cursor.redeliveries_mut().own_leases = leased.iter().map(own).collect();
        cursor
    }

    #[test]
    fn a_claim_reaches_past_what_is_finished_and_stops_at_a_live_lease() {
        let reached = |up_to, messages| Reach { up_to: Offset(up_to), messages };
        assert_eq!(reach(&cursor([13, 11, 4], &[]), 3, Offset(99), NOW), reached(15, 3));
        assert_eq!(reach(&cursor([13, 11], &[]), 3, Offset(14), NOW), reached(14, 2));
        assert_eq!(reach(&cursor([11], &[13]), 5, Offset(99), NOW), reached(13, 2));
        assert_eq!(reach(&cursor([11], &[13]), 5, Offset(99), NOW.plus(1.0)), reached(16, 5));
    }

    #[test]
    fn a_partition_runs_only_so_far_ahead_of_a_message_that_is_never_finished() {
        let finished = |count: usize| cursor(11..11 + count as i64, &[]);
        assert_eq!(reach(&finished(MOST_SKIPPED - 1), 10, Offset(9999), NOW).messages, 10);
        assert_eq!(reach(&finished(MOST_SKIPPED), 10, Offset(9999), NOW).messages, 1);
    }
}
