//! Appends to one partition become one segment.

use std::sync::Arc;

use foldhash::HashSet;

use super::parts::{Latest, LeftOut};
use crate::model::{Append, Frames, IdHash, IdMap, Offset, PartitionId};
use crate::storage::LockedRows;

#[derive(Clone, Copy)]
pub(super) struct AppendPlace {
    /// Its index among the merged appends.
    pub(super) append: usize,
    /// The index of its first message there.
    pub(super) first_message: usize,
}

#[derive(Default)]
pub(super) struct AppendMerger<'a> {
    joined: Vec<JoinedAppend<'a>>,
    index_of: IdMap<PartitionId, usize>,
}

/// The appends of several requests to one partition, which become one segment.
struct JoinedAppend<'a> {
    first: &'a Append,
    later: Vec<&'a Append>,
    messages: usize,
    checked_up_to: Option<Offset>,
    /// The ids so far. It is filled only once a second append comes.
    ids: HashSet<IdHash>,
}

impl<'a> AppendMerger<'a> {
    pub(super) fn add(
        &mut self,
        append: &'a Append,
        locked: &LockedRows,
        latest: &dyn Latest,
    ) -> Result<AppendPlace, LeftOut> {
        if locked.heads.contains(&append.partition.id) {
            return Err(LeftOut::Locked);
        }
        let mut checked_up_to = append.checked_up_to;
        if let Some(offset) = &mut checked_up_to {
            *offset = latest.extend_check(append, *offset).ok_or(LeftOut::Stale)?;
        }
        let index = *self.index_of.entry(append.partition.id).or_insert(self.joined.len());
        let Some(joined) = self.joined.get_mut(index) else {
            let messages = append.frames.len();
            let ids = HashSet::default();
            self.joined.push(JoinedAppend { first: append, later: Vec::new(), messages, checked_up_to, ids });
            return Ok(AppendPlace { append: index, first_message: 0 });
        };
        let place = AppendPlace { append: index, first_message: joined.messages };
        if joined.join(append, checked_up_to) { Ok(place) } else { Err(LeftOut::Stale) }
    }

    pub(super) fn finish(self) -> Vec<Append> {
        self.joined.into_iter().map(JoinedAppend::finish).collect()
    }
}

impl<'a> JoinedAppend<'a> {
    /// Refuses an append that repeats an id of an earlier one. Its request finds that id stored when it tries again.
    fn join(&mut self, append: &'a Append, checked_up_to: Option<Offset>) -> bool {
        if self.ids.is_empty() {
            self.ids.extend(self.first.frames.ids());
        }
        if checked_up_to.is_some() && append.frames.ids().iter().any(|id| self.ids.contains(id)) {
            return false;
        }
        self.ids.extend(append.frames.ids());
        self.later.push(append);
        self.messages += append.frames.len();
        self.checked_up_to = [self.checked_up_to, checked_up_to].into_iter().flatten().min();
        true
    }

    fn finish(self) -> Append {
        let mut append = Append { checked_up_to: self.checked_up_to, ..self.first.clone() };
        if !self.later.is_empty() {
            let all = || std::iter::once(&self.first).chain(&self.later).map(|append| &append.frames);
            let mut frames = Frames::with_capacity(self.messages, all().map(|frames| frames.as_bytes().len()).sum());
            for part in all() {
                frames.extend_from(part, 0..part.len());
            }
            append.frames = Arc::new(frames);
            append.encoded = None;
        }
        append
    }
}
