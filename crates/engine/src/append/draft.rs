//! One request's messages for one partition, without the duplicates.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use super::checked::Checked;
use super::dedup::Incoming;
use crate::model::{Append, Frames, Offset, PartitionId};

/// Where a message is stored or, if it is a duplicate, where the first one is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placed {
    pub partition: PartitionId,
    pub offset: Offset,
    pub is_duplicate: bool,
}

/// What becomes of a message whose id has been seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Duplicates<'a> {
    Drop,
    /// A replayed dead letter keeps its id.
    Keep,
    /// For each message of the request, whether it is dropped.
    DropOnly(&'a [bool]),
}

impl Duplicates<'_> {
    /// `index` is the message's in the request.
    pub(crate) fn are_dropped(self, index: usize) -> bool {
        match self {
            Self::Drop => true,
            Self::Keep => false,
            Self::DropOnly(are_dropped) => are_dropped[index],
        }
    }
}

/// What becomes of one incoming message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    /// It goes at this index of the new segment.
    New(usize),
    /// It repeats the message of the same request that goes at this index.
    Repeat(usize),
    StoredAt(Offset),
}

pub(crate) struct Draft {
    partition: PartitionId,
    /// None if every message is stored already.
    pub(crate) append: Option<Append>,
    fates: Vec<Fate>,
}

impl Draft {
    /// `may_drop` is given the index of an incoming message.
    pub(crate) fn new(incoming: &Incoming, checked: &Checked, may_drop: impl Fn(usize) -> bool) -> Self {
        let fates = decide_fates(&incoming.frames, checked, may_drop);
        let frames = new_frames(&incoming.frames, &fates);
        let append = (!frames.is_empty()).then(|| checked.append(&incoming.head, frames));
        Self { partition: incoming.head.partition.id, append, fates }
    }

    /// For each incoming message, where an earlier request has stored its id.
    pub(crate) fn stored(&self) -> impl Iterator<Item = Option<Placed>> {
        self.fates.iter().map(|fate| match *fate {
            Fate::StoredAt(offset) => Some(Placed { partition: self.partition, offset, is_duplicate: true }),
            Fate::New(_) | Fate::Repeat(_) => None,
        })
    }

    /// Where each incoming message is, once the append has been given the offsets from `first` on.
    pub(crate) fn places(&self, first: Offset) -> impl Iterator<Item = Placed> {
        self.fates.iter().map(move |fate| {
            let offset = match *fate {
                Fate::New(index) | Fate::Repeat(index) => first + index,
                Fate::StoredAt(offset) => offset,
            };
            Placed { partition: self.partition, offset, is_duplicate: !matches!(fate, Fate::New(_)) }
        })
    }
}

fn decide_fates(frames: &Frames, checked: &Checked, may_drop: impl Fn(usize) -> bool) -> Vec<Fate> {
    let stored_at = |index: usize, id| checked.stored.get(id).filter(|_| may_drop(index)).map(|copies| copies.first);
    if let [only] = frames.ids() {
        return vec![stored_at(0, only).map_or(Fate::New(0), Fate::StoredAt)];
    }
    let mut first_of_id = HashMap::with_capacity(frames.len());
    let mut fates = Vec::with_capacity(frames.len());
    let mut new_count = 0;
    for (index, id) in frames.ids().iter().enumerate() {
        if let Some(offset) = stored_at(index, id) {
            fates.push(Fate::StoredAt(offset));
            continue;
        }
        let first = *first_of_id.entry(id).or_insert(new_count);
        if first != new_count && may_drop(index) {
            fates.push(Fate::Repeat(first));
        } else {
            fates.push(Fate::New(new_count));
            new_count += 1;
        }
    }
    fates
}

/// Copies only if there is something to leave out.
fn new_frames(incoming: &Arc<Frames>, fates: &[Fate]) -> Arc<Frames> {
    let is_new = |fate: &Fate| matches!(fate, Fate::New(_));
    if fates.iter().all(is_new) {
        return incoming.clone();
    }
    let mut frames = Frames::default();
    for index in (0..fates.len()).filter(|index| is_new(&fates[*index])) {
        frames.extend_from(incoming, index..index + 1);
    }
    Arc::new(frames)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::append::checked::Copies;
    use crate::model::{Frame, IdHash};

    #[test]
    fn a_duplicate_points_to_the_first_of_its_id() {
        let frame = |id: &'static str| Frame { transaction_id: id.as_bytes(), ..Frame::default() };
        let incoming = Arc::new(Frames::from_iter(["old", "a", "b", "a", "old"].map(frame)));
        let copies = Copies { first: Offset(3), last: Offset(5) };
        let checked = Checked { stored: [(IdHash::of(b"old"), copies)].into_iter().collect(), ..Checked::default() };
        let fates = decide_fates(&incoming, &checked, |_| true);
        let stored = Fate::StoredAt(Offset(3));
        assert_eq!(fates, [stored, Fate::New(0), Fate::New(1), Fate::Repeat(0), stored]);
        assert_eq!(*new_frames(&incoming, &fates), Frames::from_iter(["a", "b"].map(frame)));

        let keeping_the_last_two = decide_fates(&incoming, &checked, |index| index < 3);
        assert_eq!(keeping_the_last_two, [stored, Fate::New(0), Fate::New(1), Fate::New(2), Fate::New(3)]);
    }
}
