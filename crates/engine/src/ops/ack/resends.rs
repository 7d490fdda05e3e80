//! Completing a message that is already behind the cursor is harmless: the reply to the first ack was lost.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use freshq_protocol::{AckStatus, limits};

use super::set::{AckSet, Acked};
use crate::error::Result;
use crate::group::Group;
use crate::model::{IdHash, Offset, PartitionId, Span, Version};
use crate::session::Session;
use crate::storage::IdRun;

/// How far behind its cursor a resent ack is recognised.
const LOOK_BACK: usize = limits::BATCH;

/// Where an ack's result is: the index of its set, and its index there.
#[derive(Clone, Copy)]
struct Place {
    set: usize,
    ack: usize,
}

/// Turns the refusals of such acks into `AlreadyCompleted`. `groups` and `results` have an element for each set.
pub(super) async fn forgive_resends(
    session: &Session,
    sets: &[&AckSet<'_>],
    groups: &[Option<Arc<Group>>],
    results: &mut [&mut [Acked]],
) -> Result<()> {
    let mut candidates = BTreeMap::<Span, HashMap<IdHash, Vec<Place>>>::new();
    for (set_index, (set, group)) in sets.iter().zip(groups).enumerate() {
        let Some(span) = group.as_deref().and_then(|group| recently_done(group, set.address.partition)) else {
            continue;
        };
        for (ack_index, answer) in set.answers.iter().enumerate() {
            if answer.status == AckStatus::Completed && matches!(results[set_index][ack_index], Acked::Refused(_)) {
                let places = candidates.entry(span).or_default().entry(answer.id).or_default();
                places.push(Place { set: set_index, ack: ack_index });
            }
        }
    }

    let (spans, mut places_by_id): (Vec<Span>, Vec<_>) = candidates.into_iter().unzip();
    let forgive = |index: usize, runs: &[IdRun]| {
        for id in runs.iter().flat_map(|run| &run.ids) {
            for place in places_by_id[index].remove(id).unwrap_or_default() {
                results[place.set][place.ack] = Acked::AlreadyCompleted;
            }
        }
    };
    session.ids.read_each(&spans, forgive).await
}

fn recently_done(group: &Group, partition: PartitionId) -> Option<Span> {
    let cursor = group.read(|state| state.cursor(partition))?.cursor;
    let has_done_any = cursor.version != Version::UNSTORED && cursor.position > Offset(0);
    has_done_any.then(|| Span { partition, from: cursor.position.back(LOOK_BACK), to: cursor.position })
}
