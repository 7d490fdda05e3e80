//! Appends dead letters to their partitions again, each for its own group alone, in the commit that removes it.

use super::drafts::WholeDraft;
use crate::append::{Duplicates, Message, Placed, sort_by_partition};
use crate::error::Result;
use crate::memory::Purpose;
use crate::model::{Commit, DeadLetter, DeadLetterFilter, DeadLetterId, DeadLetterSize, Frame, IfMissing, Partition};
use crate::read::REPLY_BYTES;
use crate::retry::Retries;
use crate::session::Session;
use crate::storage::StorageError;

/// Dead letters that are looked up at a time, and those that are replayed in one commit.
const LOOKUP_PAGE: usize = 50_000;
const COMMIT_PAGE: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct Replayed {
    pub count: u64,
    pub last: Option<ReplayedMessage>,
}

#[derive(Clone, Debug)]
pub struct ReplayedMessage {
    pub partition: Partition,
    pub placed: Placed,
}

pub(crate) async fn replay(session: &Session, mut filter: DeadLetterFilter<'_>) -> Result<Replayed> {
    session.sync().await?;
    // What fails again meanwhile is not replayed again.
    filter.failed_to = Some(session.now());
    let mut replayed = Replayed::default();
    let outcome = replay_all(session, filter, &mut replayed).await;
    outcome.map_err(|error| error.after_commit(replayed.count > 0))?;
    Ok(replayed)
}

async fn replay_all(session: &Session, mut filter: DeadLetterFilter<'_>, replayed: &mut Replayed) -> Result<()> {
    loop {
        let found = session.context.storage().find_dead_letters(&filter, LOOKUP_PAGE).await?;
        let mut rest = &found[..];
        while !rest.is_empty() {
            let page = first_page(rest, COMMIT_PAGE);
            replay_page(session, page, replayed).await?;
            rest = &rest[page.len()..];
        }
        if found.len() < LOOKUP_PAGE {
            return Ok(());
        }
        filter.after_id = found.last().map(|last| last.id);
    }
}

/// The first of these, up to a count and to what a reply may hold. It is never empty unless they are.
pub fn first_page(letters: &[DeadLetterSize], most: usize) -> &[DeadLetterSize] {
    let mut bytes = 0;
    let fits = |letter: &&DeadLetterSize| {
        bytes += letter.bytes;
        bytes <= REPLY_BYTES
    };
    let count = letters.iter().take(most).take_while(fits).count();
    &letters[..count.max(1).min(letters.len())]
}

async fn replay_page(session: &Session, page: &[DeadLetterSize], replayed: &mut Replayed) -> Result<()> {
    let bytes = page.iter().map(|letter| letter.bytes).sum();
    let _room = session.context.memory().reserve(Purpose::DeadLetters, bytes).await?;
    let ids: Vec<DeadLetterId> = page.iter().map(|letter| letter.id).collect();
    let mut retries = Retries::default();
    loop {
        // Read anew for each try, since another request may have replayed or deleted some.
        let mut letters = session.context.storage().dead_letters(&ids).await?;
        // Each group then has one run of them in a segment, which is less for the other groups to remember.
        letters.sort_by(|a, b| a.group.cmp(&b.group));
        let Some(last) = letters.last() else { return Ok(()) };
        match append_and_remove(session, &letters, &retries).await {
            Ok(placed) => {
                replayed.count += letters.len() as u64;
                replayed.last =
                    placed.last().map(|&placed| ReplayedMessage { partition: last.partition.clone(), placed });
                return Ok(());
            }
            Err(error) if error.is_contention() => retries.next().await?,
            Err(error) => return Err(error),
        }
    }
}

async fn append_and_remove(session: &Session, letters: &[DeadLetter], retries: &Retries) -> Result<Vec<Placed>> {
    let queues: Option<Vec<_>> = letters.iter().map(|letter| session.catalog.queue(letter.partition.queue)).collect();
    let queues = queues.ok_or(StorageError::Conflict)?;
    let mut messages = Vec::with_capacity(letters.len());
    for (letter, queue) in letters.iter().zip(&queues) {
        let frame = Frame { only_group: Some(letter.group.as_bytes()), ..letter.frame() };
        messages.push(Message { tenant: queue.tenant, queue: &queue.name, partition: &letter.partition.name, frame });
    }
    let parts = sort_by_partition(&messages, IfMissing::Create)?;
    let removal = Commit { replayed: letters.iter().map(|letter| letter.id).collect(), ..Commit::whole() };
    let draft = WholeDraft::new(session, &parts, Duplicates::Keep, retries).await?;
    Ok(draft.commit(session, removal).await?.placed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_bounded_by_what_it_takes_in_memory_and_is_never_empty() {
        let letters = |megabytes: &[usize]| {
            Vec::from_iter(megabytes.iter().map(|size| DeadLetterSize { id: DeadLetterId(1), bytes: size << 20 }))
        };
        assert_eq!(first_page(&letters(&[60, 60]), 500).len(), 1);
        assert_eq!(first_page(&letters(&[6, 6, 6]), 500).len(), 2);
        assert_eq!(first_page(&letters(&[0, 0, 0]), 2).len(), 2);
        assert_eq!(first_page(&[], 2).len(), 0);
    }
}
