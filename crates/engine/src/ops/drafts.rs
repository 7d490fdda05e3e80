//! The steps that everything which appends messages has in common.

use std::sync::Arc;

use super::register::ensure_queues;
use crate::append::{Checked, Draft, Duplicates, Incoming, Part, Placed, Reread, WantedPartition};
use crate::commit::Outcome;
use crate::error::Result;
use crate::model::{Commit, NewQueue, Offset, Queue};
use crate::retry::Retries;
use crate::session::Session;
use crate::storage::StorageError;

/// Reads all that the appends of these parts need. A part has no draft if its queue is being deleted.
pub(super) async fn draft(
    session: &Session,
    parts: &[Part<'_>],
    duplicates: Duplicates,
    retries: &Retries,
) -> Result<Vec<Option<Draft>>> {
    let queues = find_queues(session, parts).await?;
    let mut wanted = Vec::with_capacity(parts.len());
    for (part, queue) in parts.iter().zip(&queues) {
        wanted.extend(queue.as_deref().map(|queue| WantedPartition { queue, name: part.destination.partition }));
    }
    let reread = if retries.is_retrying() { Reread::All } else { Reread::Missing };
    let mut heads = session.heads.open(&wanted, reread).await?.into_iter();

    let mut indexes = Vec::with_capacity(parts.len());
    let mut incoming = Vec::with_capacity(parts.len());
    for index in (0..parts.len()).filter(|index| queues[*index].is_some()) {
        if let Some(head) = heads.next().flatten() {
            indexes.push(index);
            incoming.push(Incoming { head, frames: parts[index].frames.clone() });
        }
    }
    let checked = match duplicates {
        Duplicates::Drop => session.deduplicator.check(&incoming).await?,
        Duplicates::Keep => incoming.iter().map(|one| Checked::without_looking(&one.head)).collect(),
    };

    let mut drafts: Vec<Option<Draft>> = parts.iter().map(|_| None).collect();
    for ((index, incoming), checked) in indexes.into_iter().zip(&incoming).zip(&checked) {
        drafts[index] = Some(Draft::new(incoming, checked, duplicates));
    }
    if incoming.len() < parts.len() {
        // Learning of the deletion lets the next try create the queue anew.
        session.sync().await?;
    }
    Ok(drafts)
}

/// Each part's queue, which is created if need be.
async fn find_queues(session: &Session, parts: &[Part<'_>]) -> Result<Vec<Option<Arc<Queue>>>> {
    let queues = listed_queues(session, parts);
    if queues.iter().all(Option::is_some) {
        return Ok(queues);
    }
    let missing = parts.iter().zip(&queues).filter(|(_, queue)| queue.is_none());
    let missing = missing.map(|(part, _)| NewQueue::listed(part.destination.tenant, part.destination.queue));
    Box::pin(ensure_queues(session, missing.collect())).await?;
    Ok(listed_queues(session, parts))
}

fn listed_queues(session: &Session, parts: &[Part<'_>]) -> Vec<Option<Arc<Queue>>> {
    let mut queues = Vec::with_capacity(parts.len());
    let queue_of = |part: &Part<'_>| session.catalog.queue_named(part.destination.tenant, part.destination.queue);
    let is_same_queue = |a: &Part<'_>, b: &Part<'_>| {
        a.destination.queue == b.destination.queue && a.destination.tenant == b.destination.tenant
    };
    for run in parts.chunk_by(is_same_queue) {
        let queue = queue_of(&run[0]).filter(|queue| queue.listed);
        queues.extend(std::iter::repeat_n(queue, run.len()));
    }
    queues
}

/// Notes where a part's messages are, given the outcome of its append. Returns false if it has to be tried again.
/// `outcomes` are those of the drafts that have an append, in order.
pub(super) fn note_places(
    part: &Part<'_>,
    draft: &Draft,
    outcomes: &mut impl Iterator<Item = Outcome<Offset>>,
    placed: &mut [Placed],
) -> bool {
    let first = match draft.append.as_ref().and_then(|_| outcomes.next()) {
        Some(Outcome::Applied(first)) => first,
        Some(Outcome::Stale | Outcome::Locked) => return false,
        None => Offset::default(),
    };
    for (index, place) in part.indexes.iter().zip(draft.places(first)) {
        placed[*index] = place;
    }
    true
}

/// The drafts of all parts of a request that must be stored whole.
pub(super) struct WholeDraft<'a> {
    parts: &'a [Part<'a>],
    drafts: Vec<Draft>,
}

impl<'a> WholeDraft<'a> {
    /// Fails with `Conflict` if a queue is being deleted.
    pub(super) async fn new(
        session: &Session,
        parts: &'a [Part<'a>],
        duplicates: Duplicates,
        retries: &Retries,
    ) -> Result<Self> {
        let drafts: Option<Vec<Draft>> = draft(session, parts, duplicates, retries).await?.into_iter().collect();
        Ok(Self { parts, drafts: drafts.ok_or(StorageError::Conflict)? })
    }

    /// The index in the request of a message whose id an earlier request has stored.
    pub(super) fn first_stored(&self) -> Option<usize> {
        self.parts.iter().zip(&self.drafts).find_map(|(part, draft)| Some(part.indexes[draft.first_stored()?]))
    }

    /// Commits the appends together with `rest`, and returns where each message is.
    pub(super) async fn commit(self, session: &Session, rest: Commit) -> Result<Vec<Placed>> {
        let appends = self.drafts.iter().filter_map(|draft| draft.append.clone()).collect();
        let mut outcomes = session.committer.commit(Commit { appends, ..rest }).await?.appends.into_iter();
        let mut placed = vec![Placed::default(); self.parts.iter().map(|part| part.indexes.len()).sum()];
        for (part, draft) in self.parts.iter().zip(&self.drafts) {
            note_places(part, draft, &mut outcomes, &mut placed);
        }
        Ok(placed)
    }
}
