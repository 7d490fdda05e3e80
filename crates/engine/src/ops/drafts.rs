//! The steps that everything which appends messages has in common.

use std::sync::Arc;

use super::register::ensure_queues;
use crate::append::{Checked, Draft, Duplicates, Head, Incoming, Part, Placed, Reread, WantedPartition};
use crate::commit::{Landed, Outcome};
use crate::error::{Error, Result};
use crate::model::{Append, Commit, EarlierTimer, IfMissing, NewQueue, Offset, Queue};
use crate::retry::Retries;
use crate::session::Session;
use crate::storage::StorageError;

pub(super) struct PartDraft {
    /// Its part's index among those of the request.
    part_index: usize,
    draft: Draft,
}

/// Reads all that the appends of these parts need. A part has no draft if its queue is being deleted.
pub(super) async fn draft(
    session: &Session,
    parts: &[Part<'_>],
    duplicates: Duplicates<'_>,
    retries: &Retries,
) -> Result<Vec<PartDraft>> {
    let heads = open_heads(session, parts, retries).await?;
    let mut part_indexes = Vec::with_capacity(parts.len());
    let mut incoming = Vec::with_capacity(parts.len());
    for (index, head) in heads.into_iter().enumerate() {
        let Some(head) = head else { continue };
        part_indexes.push(index);
        incoming.push(Incoming { head, frames: parts[index].frames.clone() });
    }
    let checked = match duplicates {
        Duplicates::Drop | Duplicates::DropOnly(_) => session.deduplicator.check(&incoming).await?,
        Duplicates::Keep => incoming.iter().map(|one| Checked::without_looking(&one.head)).collect(),
    };

    let mut drafts = Vec::with_capacity(incoming.len());
    for (index, part_index) in part_indexes.into_iter().enumerate() {
        let may_drop = |message: usize| duplicates.are_dropped(parts[part_index].indexes[message]);
        drafts.push(PartDraft { part_index, draft: Draft::new(&incoming[index], &checked[index], may_drop) });
    }
    if drafts.len() < parts.len() {
        // Learning of the deletion lets the next try create the queue anew.
        session.sync().await?;
    }
    Ok(drafts)
}

/// Each part's head, or none if its queue is being deleted.
async fn open_heads(session: &Session, parts: &[Part<'_>], retries: &Retries) -> Result<Vec<Option<Arc<Head>>>> {
    let queues = find_queues(session, parts).await?;
    let mut wanted = Vec::with_capacity(parts.len());
    for (part, queue) in parts.iter().zip(&queues) {
        wanted.extend(queue.as_deref().map(|queue| WantedPartition { queue, name: part.destination.partition }));
    }
    let mut opened = session.heads.open(&wanted, Reread::after(retries)).await?.into_iter();
    let head_in = |queue: &Option<Arc<Queue>>| if queue.is_some() { opened.next().flatten() } else { None };
    Ok(queues.iter().map(head_in).collect())
}

/// Each part's queue, which is created if need be and if the part allows it.
async fn find_queues(session: &Session, parts: &[Part<'_>]) -> Result<Vec<Option<Arc<Queue>>>> {
    let queues = listed_queues(session, parts);
    if queues.iter().all(Option::is_some) {
        return Ok(queues);
    }
    let mut missing = Vec::new();
    for (part, _) in parts.iter().zip(&queues).filter(|(_, queue)| queue.is_none()) {
        match part.if_queue_missing {
            IfMissing::Create => missing.push(NewQueue::listed(part.destination.tenant, part.destination.queue)),
            IfMissing::Refuse => return Err(Error::no_queue(part.destination.queue)),
        }
    }
    Box::pin(ensure_queues(session, missing)).await?;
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

pub(super) fn appends_of(drafts: &[PartDraft]) -> Vec<Append> {
    drafts.iter().filter_map(|one| one.draft.append.clone()).collect()
}

/// Notes in `placed` where the messages are, given the outcomes of the drafts' appends. Returns for each part whether
/// it is stored now.
pub(super) fn place(
    parts: &[Part<'_>],
    drafts: &[PartDraft],
    outcomes: &[Outcome<Landed>],
    placed: &mut [Placed],
) -> Vec<bool> {
    let mut outcomes = outcomes.iter().copied();
    let mut is_stored = vec![false; parts.len()];
    for PartDraft { part_index, draft } in drafts {
        let mut first_new = Offset::default();
        if draft.append.is_some() {
            let Some(Outcome::Applied(landed)) = outcomes.next() else { continue };
            first_new = landed.first;
        }
        for (index, place) in parts[*part_index].indexes.iter().zip(draft.places(first_new)) {
            placed[*index] = place;
        }
        is_stored[*part_index] = true;
    }
    is_stored
}

/// The drafts of all parts of a request that must be stored whole.
pub(super) struct WholeDraft<'a> {
    parts: &'a [Part<'a>],
    drafts: Vec<PartDraft>,
}

impl<'a> WholeDraft<'a> {
    /// Fails with `Conflict` if a queue is being deleted.
    pub(super) async fn new(
        session: &Session,
        parts: &'a [Part<'a>],
        duplicates: Duplicates<'_>,
        retries: &Retries,
    ) -> Result<Self> {
        let drafts = draft(session, parts, duplicates, retries).await?;
        if drafts.len() < parts.len() {
            return Err(StorageError::Conflict.into());
        }
        Ok(Self { parts, drafts })
    }

    /// For each message of the request, where an earlier request has stored its id.
    pub(super) fn stored(&self) -> Vec<Option<Placed>> {
        let mut stored = vec![None; self.message_count()];
        for PartDraft { part_index, draft } in &self.drafts {
            for (index, placed) in self.parts[*part_index].indexes.iter().zip(draft.stored()) {
                stored[*index] = placed;
            }
        }
        stored
    }

    /// Commits the appends together with `rest`.
    pub(super) async fn commit(self, session: &Session, rest: Commit) -> Result<Committed> {
        let mut appends = appends_of(&self.drafts);
        appends.extend(rest.appends);
        let outcomes = session.committer.commit(Commit { appends, ..rest }).await?;
        let mut placed = vec![Placed::default(); self.message_count()];
        place(self.parts, &self.drafts, &outcomes.appends, &mut placed);
        Ok(Committed { placed, timers: outcomes.timer_changes })
    }

    fn message_count(&self) -> usize {
        self.parts.iter().map(|part| part.indexes.len()).sum()
    }
}

pub(super) struct Committed {
    /// Where each message is.
    pub(super) placed: Vec<Placed>,
    /// What each change of a timer found.
    pub(super) timers: Vec<Option<EarlierTimer>>,
}
