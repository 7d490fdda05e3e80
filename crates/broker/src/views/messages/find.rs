//! A message by its id, with its errors.

use freshq_engine::model::{DeadLetter, DeadLetterFilter, IdMap, IdSet, Offset, PartitionId, Span};
use freshq_engine::{Purpose, Session};
use freshq_protocol::{HandlingState, Pagination, Time};
use freshq_store::{FailureRecord, IdSearch};
use uuid::Uuid;

use super::message::StoredMessage;
use super::read::{PAGE_BYTES, read};
use crate::error::Result;
use crate::services::Services;
use crate::views::dead_letters::read_page;
use crate::views::parts::Held;

/// Of the messages that share an id, and of their dead letters, the newest so many are found.
const MOST_FOUND: u32 = 100;

/// What a dead letter says, without its message.
struct LetterSummary {
    partition: PartitionId,
    offset: Offset,
    group: String,
    retries: u32,
    error: String,
    failed_at: Time,
}

/// Newest first. An id can be in several partitions, and in one again once its deduplication window has passed.
pub(crate) async fn find(services: &Services, tenant: Uuid, search: IdSearch<'_>) -> Result<Held<Vec<StoredMessage>>> {
    let session = services.engine.synced_session().await?;
    // A database that takes no writes can still be asked.
    let _ = services.promises.failures.record().await;
    let spans = services.store.listings().messages_with_id(search, MOST_FOUND).await?;

    let filter = DeadLetterFilter {
        tenant,
        queue: if let [only] = search.queues { Some(*only) } else { None },
        partition: search.partition,
        partition_name: search.partition_name,
        message_id: Some(search.id),
        ..DeadLetterFilter::default()
    };
    let mut letters = read_page(services, &filter, Pagination { limit: MOST_FOUND, offset: 0 }).await?.letters;
    letters.value.retain(|letter| search.queues.contains(&letter.partition.queue));
    let mut messages = kept_only_as_dead_letters(&session, &letters.value, &spans)?;
    let summaries = Vec::from_iter(letters.value.iter().map(LetterSummary::of));
    // No request may wait for memory while it holds some for the same purpose.
    drop(letters);

    let room = services.engine.memory().reserve(Purpose::Listings, PAGE_BYTES).await?;
    messages.extend(read(services, &session, tenant, &spans).await?);
    messages.sort_by_key(|message| (message.created_at, message.offset));
    let mut failures = IdMap::default();
    for partition in IdSet::from_iter(messages.iter().map(|message| message.partition.id)) {
        failures.insert(partition, services.store.failures().of_message(partition, search.id).await?);
    }
    for (partition, of_partition) in &failures {
        of_partition.iter().for_each(|failure| mark_discarded(&mut messages, *partition, failure));
    }
    let mut messages = with_replays_folded(messages);
    messages.reverse();
    for message in &mut messages {
        // What has failed since a message was created is its own, and no older one's with the same id.
        let of_partition = failures.entry(message.partition.id).or_default();
        let own = Vec::from_iter(of_partition.extract_if(.., |failure| failure.failed_at >= message.created_at));
        add_errors(message, &own, &summaries);
    }
    Ok(Held { value: messages, _room: Some(room) })
}

/// Its cursor cannot tell a group that gave a message up from one that completed it. `messages` are oldest first, and the
/// failure is that of the last one that the group had by then.
fn mark_discarded(messages: &mut [StoredMessage], partition: PartitionId, failure: &FailureRecord) {
    let earlier = messages
        .iter_mut()
        .filter(|message| message.partition.id == partition && message.created_at <= failure.failed_at);
    for message in earlier.rev() {
        let options = &message.queue.options;
        let was_dropped = !options.keeps_dead_letters() && failure.count > options.retry_limit;
        if let Some(handling) = message.groups.iter_mut().find(|handling| handling.group == failure.group) {
            if handling.state == HandlingState::Completed && (failure.is_final || was_dropped) {
                handling.state = HandlingState::Discarded;
            }
            return;
        }
    }
}

/// The messages that retention has deleted, and that dead letters still hold.
fn kept_only_as_dead_letters(
    session: &Session,
    letters: &[DeadLetter],
    retained: &[Span],
) -> Result<Vec<StoredMessage>> {
    let mut messages: Vec<StoredMessage> = Vec::new();
    for letter in letters.iter().filter(|letter| !retained.contains(&Span::one(letter.partition.id, letter.offset))) {
        let is_same =
            |message: &&mut StoredMessage| message.partition == letter.partition && message.offset == letter.offset;
        match messages.iter_mut().find(is_same) {
            Some(message) => message.mark_dead(&letter.group, letter.retries),
            None => messages.extend(StoredMessage::of_dead_letter(session, letter)?),
        }
    }
    Ok(messages)
}

/// A replay is the same message again, so it only says how its group has gone on with the original. Oldest first.
fn with_replays_folded(messages: Vec<StoredMessage>) -> Vec<StoredMessage> {
    let mut folded: Vec<StoredMessage> = Vec::new();
    for message in messages {
        match folded.iter_mut().rfind(|original| message.is_replay && original.partition == message.partition) {
            Some(original) => message.groups.into_iter().for_each(|handling| original.set_handling(handling)),
            None => folded.push(message),
        }
    }
    folded
}

fn add_errors(message: &mut StoredMessage, failures: &[FailureRecord], summaries: &[LetterSummary]) {
    let mut most_retries = 0;
    for handling in &mut message.groups {
        let mut retries = 0;
        if let Some(failure) = failures.iter().find(|failure| failure.group == handling.group) {
            let has_passed_since = matches!(handling.state, HandlingState::Processing | HandlingState::Completed);
            handling.attempts = handling.attempts.max(failure.count + u32::from(has_passed_since));
            handling.last_error = Some(failure.last_error.clone());
            handling.failed_at = Some(failure.failed_at);
            retries = failure.count;
        }
        let is_its_own = |letter: &&LetterSummary| {
            letter.partition == message.partition.id
                && letter.offset >= message.offset
                && letter.group == handling.group
        };
        if let Some(letter) = summaries.iter().rfind(is_its_own).filter(|_| handling.state == HandlingState::DeadLetter)
        {
            handling.last_error = Some(letter.error.clone());
            handling.failed_at = Some(letter.failed_at);
            retries = letter.retries;
        }
        most_retries = most_retries.max(retries);
    }
    message.retries = Some(most_retries);
}

impl LetterSummary {
    fn of(letter: &DeadLetter) -> Self {
        Self {
            partition: letter.partition.id,
            offset: letter.offset,
            group: letter.group.clone(),
            retries: letter.retries,
            error: letter.error.clone(),
            failed_at: letter.failed_at,
        }
    }
}
