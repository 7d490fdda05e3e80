//! What a set of acks does to a cursor. Pure.

use foldhash::HashMap;
use freshq_protocol::{AckStatus, QueueOptions, Time};
use freshq_store::{Cursor, Hash};

use super::trouble;
use crate::ledger::Entry;

/// A failed message rests no longer than this, unless `retryDelay` itself is longer.
const LONGEST_BACKOFF_SECONDS: f64 = 300.0;

#[derive(Clone, Copy)]
pub(crate) struct Answer {
    pub(crate) hash: Hash,
    pub(crate) status: AckStatus,
    pub(crate) delay_ms: Option<u32>,
}

pub(super) struct Settlement {
    pub(super) cursor: Cursor,
    /// How many entries were completed, from the first on.
    pub(super) completed: usize,
    /// The answer that dead-letters an entry, that entry, and its failures before this one.
    pub(super) dead_letter: Option<(usize, Entry, u32)>,
}

/// The entry that each answer is about. An id that occurs twice is taken in order.
pub(super) fn resolve(entries: &[Entry], answers: &[Answer]) -> Vec<Option<usize>> {
    if answers.len() <= entries.len() && answers.iter().zip(entries).all(|(answer, entry)| answer.hash == entry.hash) {
        return (0..answers.len()).map(Some).collect();
    }
    let mut places = HashMap::<&Hash, Vec<usize>>::default();
    entries.iter().enumerate().rev().for_each(|(index, entry)| places.entry(&entry.hash).or_default().push(index));
    let mut place =
        |hash| places.get_mut(hash).and_then(|left| if left.len() > 1 { left.pop() } else { left.last().copied() });
    answers.iter().map(|answer| place(&answer.hash)).collect()
}

/// `entries` are the open messages of the cursor's lease, and `jitter` is from 0 to 1.
pub(super) fn settle(
    cursor: &Cursor,
    entries: &[Entry],
    answers: &[Answer],
    places: &[Option<usize>],
    options: &QueueOptions,
    now: Time,
    jitter: f64,
) -> Settlement {
    let resolved = || answers.iter().enumerate().zip(places).filter_map(|(answer, place)| Some(((*place)?, answer)));
    let blocker = resolved()
        .filter(|(_, (_, answer))| answer.status != AckStatus::Completed)
        .min_by_key(|(place, (_, answer))| (*place, std::cmp::Reverse(answer.status as u8)));
    let before_blocker = |place: &usize| blocker.is_none_or(|(blocked, _)| *place < blocked);
    let completed = resolved().map(|(place, _)| place).filter(before_blocker).max().map_or(0, |place| place + 1);

    let (mut next, mut open, mut dead_letter) = (cursor.clone(), completed, None);
    next.consumed += completed as i64;
    let mut rest_seconds = 0.0;
    if let Some((place, (index, answer))) = blocker {
        let (entry, trouble) = (entries[place], trouble::of(&mut next));
        let failures = if trouble.failing == entry.offset { trouble.retries } else { 0 };
        trouble::count(&mut trouble.returned, cursor.lease_end);
        if answer.status == AckStatus::Dlq || (answer.status == AckStatus::Failed && failures >= options.retry_limit) {
            // Earlier messages that nobody has answered for come again; only this one is passed over.
            trouble.skipped.push(entry.offset);
            trouble.retries = 0;
            open += usize::from(place == completed);
            let is_kept = answer.status == AckStatus::Dlq || options.keeps_dead_letters();
            dead_letter = is_kept.then_some((index, entry, failures));
        } else {
            if answer.status == AckStatus::Failed {
                (trouble.failing, trouble.retries) = (entry.offset, failures + 1);
                rest_seconds = backoff(options.retry_delay, failures, jitter);
            }
            rest_seconds = answer.delay_ms.map_or(rest_seconds, |millis| f64::from(millis) / 1e3);
        }
    }
    trouble::advance(&mut next, entries.get(open).map_or(cursor.lease_end, |entry| entry.offset));
    if blocker.is_some() || open == entries.len() {
        let until = if rest_seconds > 0.0 { now.plus(rest_seconds) } else { Time::EPOCH };
        (next.lease, next.lease_end, next.until) = (0, 0, until);
    }
    Settlement { cursor: next, completed, dead_letter }
}

/// Doubles with each failure, and adds up to a quarter so that partitions which failed together part.
fn backoff(delay_ms: u32, earlier_failures: u32, jitter: f64) -> f64 {
    let first = f64::from(delay_ms) / 1e3;
    (first * 2f64.powi(earlier_failures.min(32) as i32)).min(first.max(LONGEST_BACKOFF_SECONDS)) * (1.0 + jitter / 4.0)
}

#[cfg(test)]
mod tests {
    use AckStatus::{Completed, Dlq, Failed, Retry};

    use super::*;

    /// Leases messages whose ids are `ids`, from the cursor on, and answers.
    fn answer(cursor: &Cursor, ids: &[u8], answers: &[(u8, AckStatus)], options: &QueueOptions) -> Settlement {
        let entry = |(offset, id): (i64, &u8)| Entry { offset, at: Time::EPOCH, hash: [*id; 16] };
        let entries: Vec<_> = (cursor.position..).zip(ids).map(entry).collect();
        let leased = Cursor { lease: 1, lease_end: cursor.position + ids.len() as i64, ..cursor.clone() };
        let answers = answers.iter().map(|&(id, status)| Answer { hash: [id; 16], status, delay_ms: None });
        let answers: Vec<_> = answers.collect();
        settle(&leased, &entries, &answers, &resolve(&entries, &answers), options, Time::EPOCH, 0.0)
    }

    #[test]
    fn the_cursor_stops_before_the_earliest_blocker() {
        let answers = [(4, Completed), (3, Retry), (1, Completed)];
        let cursor = answer(&Cursor::default(), &[1, 2, 3, 4], &answers, &QueueOptions::default()).cursor;
        assert_eq!((cursor.position, cursor.lease), (1, 0));
    }

    #[test]
    fn a_dead_letter_completes_nothing_before_it() {
        let settled = answer(&Cursor::default(), &[1, 2, 3], &[(2, Dlq)], &QueueOptions::default());
        assert_eq!((settled.cursor.position, settled.dead_letter.unwrap().1.offset), (0, 1));
        assert_eq!(settled.cursor.trouble.unwrap().skipped, [1]);
    }

    #[test]
    fn a_repeated_id_is_taken_in_order() {
        let options = QueueOptions::default();
        assert_eq!(answer(&Cursor::default(), &[7, 8, 7], &[(7, Completed)], &options).cursor.position, 1);
        let all = [(8, Completed), (7, Completed), (7, Completed)];
        assert_eq!(answer(&Cursor::default(), &[7, 8, 7], &all, &options).cursor.lease, 0);
    }

    #[test]
    fn the_delay_doubles_and_the_count_stays_with_its_message() {
        let options = QueueOptions { retry_limit: 2, retry_delay: 100, ..QueueOptions::default() };
        let once = answer(&Cursor::default(), &[1, 2], &[(1, Failed)], &options).cursor;
        let twice = answer(&once, &[1, 2], &[(1, Failed)], &options).cursor;
        assert_eq!((once.until, twice.until), (Time(100_000), Time(200_000)));
        assert!(answer(&twice, &[1, 2], &[(1, Failed)], &options).dead_letter.is_some());
        assert!(answer(&twice, &[1, 2], &[(1, Completed), (2, Failed)], &options).dead_letter.is_none());
    }
}
