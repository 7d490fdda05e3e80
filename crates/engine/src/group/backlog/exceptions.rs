//! What makes a partition's backlog other than the messages after its cursor, each waiting since it was created.

use std::ops::Range;

use freshq_protocol::Time;

use crate::model::{Cursor, Hold, Offset};

#[derive(Debug, Default)]
pub(super) struct Exceptions {
    /// Dead letters that were replayed for other groups, in order and apart from one another.
    for_others: Vec<Range<Offset>>,
    retry: Option<Retry>,
    /// Whether any message besides those is in the backlog. None before the first update.
    has_ordinary: Option<bool>,
    /// When the first of the ordinary ones came, if there had been none. The partition itself knows only when the
    /// message at its cursor was created, which may be long before.
    ordinary_since: Time,
}

/// The message at the cursor has failed, or was put off.
#[derive(Clone, Copy, Debug)]
struct Retry {
    offset: Offset,
    failures: u32,
    due_at: Time,
}

impl Retry {
    fn at(cursor: &Cursor, earlier: Option<Self>, now: Time) -> Option<Self> {
        let offset = cursor.position;
        let failures = cursor.redeliveries.as_ref().map_or(0, |redeliveries| redeliveries.failures_of(offset));
        if let Hold::Resting { until } = cursor.hold {
            return Some(Self { offset, failures, due_at: until });
        }
        let unchanged = earlier.filter(|earlier| earlier.offset == offset && earlier.failures == failures);
        unchanged.or((failures > 0).then_some(Self { offset, failures, due_at: now }))
    }
}

impl Exceptions {
    pub(super) fn may_apply_to(cursor: &Cursor) -> bool {
        cursor.redeliveries.is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.for_others.is_empty() && self.retry.is_none()
    }

    /// It may have been told of some of them before.
    pub(super) fn exclude(&mut self, for_others: Vec<Range<Offset>>) {
        self.for_others.extend(for_others);
        self.for_others.sort_by_key(|run| run.start);
        self.for_others.dedup_by(|later, earlier| {
            let is_joined = later.start <= earlier.end;
            if is_joined {
                earlier.end = earlier.end.max(later.end);
            }
            is_joined
        });
    }

    /// Follows a change of the partition, whose messages end before `end`.
    pub(super) fn update(&mut self, cursor: &Cursor, end: Offset, now: Time) {
        self.for_others.retain(|run| run.end > cursor.position);
        self.retry = Retry::at(cursor, self.retry, now);
        let has_ordinary = self.count_own(cursor.position..end) > u64::from(self.retry.is_some());
        if has_ordinary && self.has_ordinary == Some(false) {
            self.ordinary_since = now;
        }
        self.has_ordinary = Some(has_ordinary);
    }

    /// Takes in when the group's next message after the one at `position` was created, as the storage says.
    pub(super) fn learn_next(&mut self, position: Offset, created_at: Time) {
        let is_first_ordinary = self.retry.is_none() && self.count_own(position..position + 1) == 1;
        if !is_first_ordinary {
            self.ordinary_since = created_at;
        }
    }

    pub(super) fn retry_due_at(&self) -> Option<Time> {
        self.retry.map(|retry| retry.due_at)
    }

    /// How many of these offsets are not for other groups.
    pub(super) fn count_own(&self, offsets: Range<Offset>) -> u64 {
        let overlap = |run: &Range<Offset>| run.start.max(offsets.start).count_to(run.end.min(offsets.end));
        (offsets.start.count_to(offsets.end) - self.for_others.iter().map(overlap).sum::<usize>()) as u64
    }

    /// Since when the partition has waited, if the message at its cursor was created at `oldest`, and each message is
    /// due `delay` seconds after its creation.
    pub(super) fn waiting_since(&self, oldest: Time, delay: f64) -> Option<Time> {
        match self.has_ordinary {
            Some(true) => Some(oldest.max(self.ordinary_since).plus(delay)),
            _ => self.retry_due_at(),
        }
    }

    /// How often the message at the cursor has failed, if others wait behind its retries.
    pub(super) fn blocker_failures(&self) -> Option<u32> {
        self.retry.filter(|_| self.has_ordinary == Some(true)).map(|retry| retry.failures)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CREATED: Time = Time(1);

    #[test]
    fn a_retry_waits_from_when_it_is_due_and_what_comes_behind_it_from_then() {
        let mut exceptions = Exceptions::default();
        let mut cursor = Cursor { hold: Hold::Resting { until: Time(100) }, ..Cursor::default() };
        exceptions.update(&cursor, Offset(1), Time(10));
        assert_eq!((exceptions.waiting_since(CREATED, 0.0), exceptions.blocker_failures()), (Some(Time(100)), None));

        cursor.hold = Hold::Free;
        exceptions.update(&cursor, Offset(1), Time(110));
        assert_eq!(exceptions.waiting_since(CREATED, 0.0), Some(Time(100)));
        exceptions.update(&cursor, Offset(2), Time(120));
        assert_eq!((exceptions.waiting_since(CREATED, 0.0), exceptions.blocker_failures()), (Some(Time(120)), Some(0)));

        cursor.position = Offset(1);
        exceptions.update(&cursor, Offset(2), Time(130));
        assert!(exceptions.is_empty());
    }

    #[test]
    fn messages_that_were_there_at_the_first_look_count_as_old() {
        let mut exceptions = Exceptions::default();
        exceptions.exclude(Vec::from([Offset(0)..Offset(2)]));
        exceptions.update(&Cursor::default(), Offset(3), Time(50));
        assert_eq!(exceptions.waiting_since(CREATED, 0.0), Some(CREATED));
    }

    #[test]
    fn replays_for_others_count_once_however_often_they_are_told() {
        let mut exceptions = Exceptions::default();
        exceptions.exclude(vec![Offset(2)..Offset(4), Offset(8)..Offset(9)]);
        exceptions.exclude(vec![Offset(3)..Offset(4), Offset(4)..Offset(6)]);
        assert_eq!(exceptions.count_own(Offset(0)..Offset(10)), 5);
        assert_eq!(exceptions.count_own(Offset(3)..Offset(5)), 0);

        exceptions.update(&Cursor { position: Offset(8), ..Cursor::default() }, Offset(9), Time(50));
        assert_eq!(exceptions.waiting_since(CREATED, 0.0), None);
    }
}
