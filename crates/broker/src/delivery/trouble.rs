//! The counts that a cursor keeps of messages that came back.

use freshq_protocol::QueueOptions;
use freshq_store::{Cursor, Offset, Trouble};

/// Past this many runs, the two that end last are counted as one.
const RUNS_MAX: usize = 16;

/// Notes that every open message before `end` came back once more.
pub(super) fn count(runs: &mut Vec<(Offset, u32)>, end: Offset) {
    match runs.binary_search_by_key(&end, |run| run.0) {
        Ok(place) => runs[place].1 = runs[place].1.saturating_add(1),
        Err(place) => runs.insert(place, (end, 1)),
    }
    if runs.len() > RUNS_MAX
        && let Some((_, times)) = runs.pop()
    {
        runs[RUNS_MAX - 1].1 += times;
    }
}

pub(super) fn times(runs: &[(Offset, u32)], offset: Offset) -> u32 {
    runs.iter().filter(|(end, _)| offset < *end).map(|(_, times)| times).sum()
}

pub(super) fn of(cursor: &mut Cursor) -> &mut Trouble {
    cursor.trouble.get_or_insert_default()
}

/// Moves the cursor, and drops the counts of what it leaves behind.
pub(super) fn advance(cursor: &mut Cursor, position: Offset) {
    cursor.position = position;
    let Some(trouble) = &mut cursor.trouble else { return };
    trouble.returned.retain(|(end, _)| *end > position);
    trouble.expired.retain(|(end, _)| *end > position);
    trouble.skipped.retain(|offset| *offset >= position);
    if trouble.failing < position || trouble.retries == 0 {
        (trouble.failing, trouble.retries) = (0, 0);
    }
    cursor.trouble.take_if(|trouble| **trouble == Trouble::default());
}

/// Whether the first message of an unleased cursor was in a lease that expired, where the queue cares.
pub(crate) fn is_suspect(cursor: &Cursor, options: &QueueOptions) -> bool {
    let expired_before = || cursor.trouble.as_ref().is_some_and(|trouble| times(&trouble.expired, cursor.position) > 0);
    options.max_deliveries > 0 && ((cursor.lease != 0 && cursor.position < cursor.lease_end) || expired_before())
}
