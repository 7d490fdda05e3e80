//! A group's backlog as its promise counts it: a message that is delayed, or rests by itself before a retry, is not
//! late, or even waiting, until it is due.

use std::sync::Arc;

use freshq_engine::model::{Cursor, Moment, Offset};
use freshq_engine::{Backlog, Group, Session};
use freshq_protocol::Time;

use crate::error::Result;

/// On queues with a delay, the due messages of this many partitions are counted in the database. Any others count
/// in full.
const MOST_COUNTED_PARTITIONS: usize = 10_000;

#[derive(Clone, Default)]
pub(crate) struct DueBacklog {
    pub(crate) depth: u64,
    pub(crate) oldest_seconds: f64,
    /// Partitions with a backlog.
    pub(crate) partitions: usize,
    pub(super) shape: freshq_freshness::Backlog,
    pub(crate) is_paused: bool,
}

/// A partition whose due messages are to be counted.
struct ToCount {
    /// The index of its group.
    group: usize,
    cursor: Cursor,
    /// Not all that follows the position need be for this group.
    most: u64,
    due_before: Moment,
}

impl ToCount {
    fn open_before(&self, end: Offset) -> u64 {
        let finished = self.cursor.skipped().filter(|offset| *offset < end).count();
        self.most.min((self.cursor.position.count_to(end) - finished) as u64)
    }
}

/// One for each group. It takes one statement at most.
pub(crate) async fn due_backlogs(session: &Session, groups: &[Arc<Group>]) -> Result<Vec<DueBacklog>> {
    let now = session.now();
    let mut backlogs = Vec::with_capacity(groups.len());
    let mut to_count = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let delay = group.queue().options.delayed_processing;
        let due_before = now.plus(-f64::from(delay));
        let whole = group.backlog();
        let mut backlog = DueBacklog::of(&whole, group.is_paused(), now);
        if delay > 0 {
            backlog.depth = whole.in_ranges - whole.resting + choose_to_count(group, index, due_before, &mut to_count);
        }
        backlogs.push(backlog);
    }
    if to_count.is_empty() {
        return Ok(backlogs);
    }
    let ends = session.offsets_at(&Vec::from_iter(to_count.iter().map(|one| one.due_before))).await?;
    for (counted, end) in to_count.iter().zip(ends) {
        backlogs[counted.group].depth += end.map_or(0, |end| counted.open_before(end));
    }
    Ok(backlogs)
}

/// Adds the group's partitions with due messages to `to_count` while there is room. Returns the depth of the rest.
fn choose_to_count(group: &Group, index: usize, due_before: Time, to_count: &mut Vec<ToCount>) -> u64 {
    group.oldest_first(|partitions| {
        let old = partitions.take_while(|partition| partition.oldest <= due_before);
        let mut due = old.filter(|partition| partition.own_depth > 0);
        for partition in due.by_ref().take(MOST_COUNTED_PARTITIONS - to_count.len()) {
            let due_before = Moment { partition: partition.id, time: due_before };
            to_count.push(ToCount { group: index, cursor: partition.cursor, most: partition.own_depth, due_before });
        }
        due.map(|partition| partition.own_depth).sum()
    })
}

impl DueBacklog {
    fn of(whole: &Backlog, is_paused: bool, now: Time) -> Self {
        let longest = whole.longest_wait.as_ref();
        Self {
            depth: whole.depth - whole.resting,
            oldest_seconds: longest.map_or(0.0, |wait| now.since(wait.since)),
            partitions: whole.partitions,
            shape: freshq_freshness::Backlog {
                leased: whole.leased,
                retrying: whole.retrying,
                runnable: whole.runnable,
                known_partitions: whole.known_partitions,
                oldest_partition: longest.map(|wait| wait.partition.to_string()).unwrap_or_default(),
                oldest_partition_depth: longest.map_or(0, |wait| wait.partition_depth),
                blocker_failures: longest.and_then(|wait| wait.blocker_failures),
            },
            is_paused,
        }
    }
}
