//! One request's messages for one partition, without the duplicates.

use std::collections::hash_map::Entry;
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
pub(crate) enum Duplicates {
    Drop,
    /// A replayed dead letter keeps its id.
    Keep,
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
    pub(crate) fn new(incoming: &Incoming, checked: &Checked, duplicates: Duplicates) -> Self {
        let fates = match duplicates {
            Duplicates::Drop => decide_fates(&incoming.frames, checked),
            Duplicates::Keep => (0..incoming.frames.len()).map(Fate::New).collect(),
        };
        let frames = new_frames(&incoming.frames, &fates);
        let partition = &incoming.head.partition;
        let append = (!frames.is_empty()).then(|| Append {
            partition: partition.clone(),
            head_version: checked.head_version,
            checked_up_to: checked.up_to,
            frames,
        });
        Self { partition: partition.id, append, fates }
    }

    /// The index of the first message whose id was stored by an earlier request.
    pub(crate) fn first_stored(&self) -> Option<usize> {
        self.fates.iter().position(|fate| matches!(fate, Fate::StoredAt(_)))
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

fn decide_fates(frames: &Frames, checked: &Checked) -> Vec<Fate> {
    if let [only] = frames.ids() {
        return vec![checked.stored.get(only).map_or(Fate::New(0), |offset| Fate::StoredAt(*offset))];
    }
    let mut new_ids = HashMap::with_capacity(frames.len());
    let mut fates = Vec::with_capacity(frames.len());
    for id in frames.ids() {
        let next_index = new_ids.len();
        fates.push(match checked.stored.get(id) {
            Some(offset) => Fate::StoredAt(*offset),
            None => match new_ids.entry(id) {
                Entry::Occupied(first) => Fate::Repeat(*first.get()),
                Entry::Vacant(vacant) => Fate::New(*vacant.insert(next_index)),
            },
        });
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
    use crate::model::{Frame, IdHash};

    #[test]
    fn a_duplicate_points_to_the_first_of_its_id() {
        let frame = |id: &'static str| Frame { transaction_id: id.as_bytes(), ..Frame::default() };
        let incoming = Arc::new(Frames::from_iter(["old", "a", "b", "a", "old"].map(frame)));
        let checked = Checked { stored: [(IdHash::of(b"old"), Offset(3))].into_iter().collect(), ..Checked::default() };
        let fates = decide_fates(&incoming, &checked);
        let stored = Fate::StoredAt(Offset(3));
        assert_eq!(fates, [stored, Fate::New(0), Fate::New(1), Fate::Repeat(0), stored]);
        assert_eq!(*new_frames(&incoming, &fates), Frames::from_iter(["a", "b"].map(frame)));
    }
}
