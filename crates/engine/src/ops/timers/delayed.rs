//! A delayed push is a timer under its transaction id, unless that id is stored or waiting already.

use std::sync::Arc;

use foldhash::HashMap;
use freshq_protocol::Time;
use uuid::Uuid;

use crate::append::{Duplicates, Message, Placed, sort_by_partition};
use crate::error::Result;
use crate::model::{
    Commit, EarlierTimer, Frame, Frames, IfMissing, Segment, Span, Timer, TimerChange, TimerKind, TimerName,
};
use crate::ops::drafts::WholeDraft;
use crate::retry::{Retries, until_uncontended};
use crate::session::Session;

/// A message that is to enter its partition later. Its transaction id must be text, and short enough for a timer's key.
#[derive(Clone, Copy, Debug)]
pub struct Delayed<'a> {
    pub message: Message<'a>,
    pub deliver_at: Time,
}

/// What came of a delayed push.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deferred {
    /// With the id that its message will have.
    Waiting(Uuid),
    /// It repeats the message with this id, which is waiting or has been.
    Duplicate(Uuid),
    /// It repeats a stored message that has no id of its own.
    DuplicateAt(Placed),
}

/// What came of the messages of one request, those for now and those for later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pushed {
    pub placed: Vec<Placed>,
    pub deferred: Vec<Deferred>,
}

/// The timers for some delayed pushes, without the duplicates that can be told beforehand.
#[derive(Default)]
pub(in crate::ops) struct DelayedDraft {
    pub(in crate::ops) timers: Vec<Arc<Timer>>,
    /// One for each push.
    fates: Vec<Fate>,
}

#[derive(Clone, Copy)]
enum Fate {
    /// It becomes the timer at this index.
    New(usize),
    /// It repeats the push of the same request that does.
    Repeat(usize),
    Stored(Placed),
}

pub(crate) async fn push_later(
    session: &Session,
    delayed: &[Delayed<'_>],
    if_missing: IfMissing,
) -> Result<Vec<Deferred>> {
    until_uncontended(|retries| try_push_later(session, delayed, if_missing, retries)).await
}

async fn try_push_later(
    session: &Session,
    delayed: &[Delayed<'_>],
    if_missing: IfMissing,
    retries: Retries,
) -> Result<Vec<Deferred>> {
    let draft = DelayedDraft::new(session, delayed, if_missing, &retries).await?;
    let own_ids = draft.own_ids_of_stored(session).await?;
    let timer_changes = draft.timers.iter().cloned().map(TimerChange::Set).collect();
    let outcomes = session.committer.commit(Commit { timer_changes, ..Commit::whole() }).await?;
    let mut deferred = draft.results(&outcomes.timer_changes);
    for (result, own_id) in deferred.iter_mut().zip(own_ids) {
        *result = own_id.map_or(*result, Deferred::Duplicate);
    }
    Ok(deferred)
}

impl DelayedDraft {
    pub(in crate::ops) async fn new(
        session: &Session,
        delayed: &[Delayed<'_>],
        if_missing: IfMissing,
        retries: &Retries,
    ) -> Result<Self> {
        let mut draft = Self::default();
        if delayed.is_empty() {
            return Ok(draft);
        }
        let parts = sort_by_partition(&Vec::from_iter(delayed.iter().map(|one| one.message)), if_missing)?;
        let stored = WholeDraft::new(session, &parts, Duplicates::Drop, retries).await?.stored();
        drop(parts);

        let mut index_of = HashMap::default();
        for (one, stored) in delayed.iter().zip(stored) {
            if let Some(placed) = stored {
                draft.fates.push(Fate::Stored(placed));
                continue;
            }
            let next_index = draft.timers.len();
            let index =
                *index_of.entry((one.message.destination(), one.message.frame.transaction_id)).or_insert(next_index);
            if index == next_index {
                draft.timers.push(Arc::new(one.timer()));
            }
            draft.fates.push(if index == next_index { Fate::New(index) } else { Fate::Repeat(index) });
        }
        Ok(draft)
    }

    /// The index of the first push whose id is stored, or whose timer is one of those that `are_waiting`.
    pub(in crate::ops) fn first_duplicate(&self, are_waiting: &[bool]) -> Option<usize> {
        self.fates.iter().position(|fate| match fate {
            Fate::New(index) => are_waiting.get(*index) == Some(&true),
            Fate::Repeat(_) => false,
            Fate::Stored(_) => true,
        })
    }

    /// `earlier` has, for each timer, the one that it gave way to.
    pub(in crate::ops) fn results(&self, earlier: &[Option<EarlierTimer>]) -> Vec<Deferred> {
        let id_of = |index: usize| match &earlier[index] {
            Some(earlier) => earlier.message_id,
            None => self.timers[index].message_id(),
        };
        let result = |fate: &Fate| match *fate {
            Fate::New(index) if earlier[index].is_none() => Deferred::Waiting(id_of(index)),
            Fate::New(index) | Fate::Repeat(index) => Deferred::Duplicate(id_of(index)),
            Fate::Stored(placed) => Deferred::DuplicateAt(placed),
        };
        self.fates.iter().map(result).collect()
    }

    /// For each push that repeats a stored message, the id that a timer gave that message.
    async fn own_ids_of_stored(&self, session: &Session) -> Result<Vec<Option<Uuid>>> {
        let mut pushes = Vec::new();
        let mut spans = Vec::new();
        for (push, fate) in self.fates.iter().enumerate() {
            if let Fate::Stored(placed) = fate {
                pushes.push(push);
                spans.push(Span::one(placed.partition, placed.offset));
            }
        }
        let mut own_ids = vec![None; self.fates.len()];
        let note = |index: usize, segments: &[Segment]| {
            let offset = spans[index].from;
            if let Some(segment) = segments.iter().find(|segment| segment.holds(offset)) {
                own_ids[pushes[index]] = segment.frame(offset).own_id();
            }
        };
        session.reader.read_all(&spans, note).await?;
        Ok(own_ids)
    }
}

impl Delayed<'_> {
    fn timer(&self) -> Timer {
        let Message { tenant, queue, partition, frame } = self.message;
        let id = frame.own_id().unwrap_or_else(Uuid::new_v4);
        let key = String::from_utf8_lossy(frame.transaction_id).into_owned();
        Timer {
            name: TimerName { tenant, queue: queue.to_owned(), key },
            kind: TimerKind::DelayedPush,
            partition: partition.to_owned(),
            deliver_at: self.deliver_at,
            frames: Arc::new(Frames::of_one(Frame { id: Some(id.as_bytes()), ..frame })),
        }
    }
}
