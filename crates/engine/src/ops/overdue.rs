//! `maxWaitTimeSeconds`: a message that has waited too long becomes a dead letter.

use std::sync::Arc;

use freshq_protocol::Time;
use futures_util::future::join_all;

use super::claim::{Claimed, Pick, UnorderedClaim, run_to_its_end};
use crate::error::Result;
use crate::group::leased::open_messages;
use crate::group::unordered::Aim;
use crate::group::{Group, PartitionBacklog, Terms};
use crate::model::{Commit, Condition, Cursor, CursorKey, CursorUpdate, Hold, NewDeadLetter, Progress, Segment, Span};
use crate::session::Session;

const PARTITIONS_PER_STEP: usize = 50;
const MESSAGES_PER_PARTITION: usize = 200;

/// One bounded step, for the messages that were overdue at `as_of`. Returns whether it finished any.
pub(super) async fn dead_letter_overdue(session: &Arc<Session>, group: &Arc<Group>, as_of: Time) -> Result<bool> {
    let queue = group.queue();
    match queue.options.max_wait_time_seconds {
        0 => Ok(false),
        seconds if queue.ordered => in_ordered_queue(session, group, seconds, as_of).await,
        seconds => in_unordered_queue(session, group, as_of.plus(-f64::from(seconds))).await,
    }
}

/// It claims them as a pop would, so no worker can be given them meanwhile.
async fn in_unordered_queue(session: &Arc<Session>, group: &Arc<Group>, created_before: Time) -> Result<bool> {
    let now = session.now();
    let selections = group.change(now, |state| state.select_older(created_before, MESSAGES_PER_PARTITION, now));
    if selections.is_empty() {
        return Ok(false);
    }
    let picks = selections.into_iter().map(|selection| Pick::new(group, selection)).collect();
    let claim = UnorderedClaim::new(picks, Terms::Lease { seconds: None }, Aim::DeadLetterOlder(created_before), false);
    let claimed = run_to_its_end(session, |session, abandoned| claim.run(session, abandoned)).await?;
    Ok(matches!(claimed, Claimed::PassedOver))
}

async fn in_ordered_queue(session: &Session, group: &Group, seconds: u32, as_of: Time) -> Result<bool> {
    let now = session.now();
    let created_before = as_of.plus(-f64::from(seconds));
    let overdue: Vec<PartitionBacklog> = group.oldest_first(|partitions| {
        let old = partitions.take_while(|partition| partition.oldest < created_before);
        old.filter(|partition| partition.cursor.live_lease(now).is_none()).take(PARTITIONS_PER_STEP).collect()
    });
    if overdue.is_empty() {
        return Ok(false);
    }
    let spans: Vec<Span> = overdue.iter().map(first_span).collect();
    let read = session.reader.read(&spans).await?;

    let error = NewDeadLetter::overdue_reason(seconds);
    let mut commits = Vec::new();
    for (partition, read) in overdue.iter().zip(&read.spans) {
        let commit = commit_for(group, partition, &read.segments, created_before, &error);
        commits.extend(commit.map(|commit| session.committer.commit(commit)));
    }
    let has_moved_any = join_all(commits).await.iter().any(Result::is_ok);
    if !has_moved_any {
        // What this broker knew of them may have been out of date.
        let keys = overdue.iter().map(|partition| CursorKey { group: group.id(), partition: partition.id });
        session.positions.refresh(keys.map(Into::into).collect()).await?;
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
