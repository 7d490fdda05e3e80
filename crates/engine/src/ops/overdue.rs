//! `maxWaitTimeSeconds`: a message that has waited too long becomes a dead letter.

use freshq_protocol::Time;
use futures_util::future::join_all;

use crate::error::Result;
use crate::group::ordered::open_messages;
use crate::group::{Group, PartitionBacklog};
use crate::model::{Commit, Condition, Cursor, CursorKey, CursorUpdate, Hold, NewDeadLetter, Progress, Segment, Span};
use crate::session::Session;

const PARTITIONS_PER_STEP: usize = 50;
const MESSAGES_PER_PARTITION: usize = 200;

/// One bounded step, for the messages that were overdue at `as_of`. Returns whether it moved any cursor.
pub(super) async fn dead_letter_overdue(session: &Session, group: &Group, as_of: Time) -> Result<bool> {
    let seconds = group.queue().options.max_wait_time_seconds;
    let now = session.now();
    let created_before = as_of.plus(-f64::from(seconds));
    let overdue: Vec<PartitionBacklog> = group.oldest_first(|partitions| {
        let old = partitions.take_while(|partition| partition.oldest < created_before);
        old.filter(|partition| partition.cursor.live_lease(now).is_none()).take(PARTITIONS_PER_STEP).collect()
    });
    if seconds == 0 || overdue.is_empty() {
        return Ok(false);
    }
    let spans: Vec<Span> = overdue.iter().map(first_span).collect();
    let read = session.reader.read(&spans).await?;

    let error = format!("it waited more than {seconds} s (maxWaitTimeSeconds)");
    let mut commits = Vec::new();
    for (partition, read) in overdue.iter().zip(&read.spans) {
        let commit = commit_for(group, partition, &read.segments, created_before, &error);
        commits.extend(commit.map(|commit| session.committer.commit(commit)));
    }
    let has_moved_any = join_all(commits).await.iter().any(Result::is_ok);
    if !has_moved_any {
        // What this broker knew of them may have been out of date.
        let keys = overdue.iter().map(|partition| CursorKey { group: group.id(), partition: partition.id });
        session.positions.refresh(keys.collect()).await?;
    }
    Ok(has_moved_any)
}

fn first_span(partition: &PartitionBacklog) -> Span {
    let from = partition.cursor.position;
    Span { partition: partition.id, from, to: from + partition.depth as usize }.first(MESSAGES_PER_PARTITION)
}

fn commit_for(
    group: &Group,
    partition: &PartitionBacklog,
    segments: &[Segment],
    created_before: Time,
    error: &str,
) -> Option<Commit> {
    let key = CursorKey { group: group.id(), partition: partition.id };
    let span = first_span(partition);
    let overdue = &segments[..segments.partition_point(|segment| segment.created_at < created_before)];
    let end = overdue.last()?.end().min(span.to);

    let mut dead_letters = Vec::new();
    for segment in overdue {
        for message in open_messages(std::slice::from_ref(segment), span, &partition.cursor, group.name()) {
            dead_letters.push(NewDeadLetter::copy(key, segment, message.offset, 0, error.to_owned()));
        }
    }
    let mut cursor = Cursor { hold: Hold::Free, ..partition.cursor.clone() };
    cursor.advance_to(end);
    // A rest before a retry is cut short, but a lease is not.
    let condition =
        if partition.cursor.unfinished_lease().is_some() { Condition::HoldHasEnded } else { Condition::None };
    let update = CursorUpdate { key, condition, cursor, progress: Progress::default() };
    Some(Commit { cursor_updates: vec![update], dead_letters, ..Commit::whole() })
}
