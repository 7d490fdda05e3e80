//! Completing a message that is already behind the cursor is harmless: the reply to the first ack was lost.

use std::collections::BTreeMap;

use foldhash::HashMap;
use freshq_protocol::{AckStatus, limits};

use super::set::{AckSet, Acked};
use crate::error::Result;
use crate::model::{IdHash, Offset, PartitionId, Span};
use crate::session::Session;
use crate::storage::IdRun;

/// How far behind its cursor a resent ack is recognised.
const LOOK_BACK: usize = limits::BATCH;
/// The message of a resent or a late ack is nearly always close to the cursor. So the first look goes only this
/// much further to each side than there are ids to find.
const FIRST_LOOK_MARGIN: usize = 100;

/// A set on a cursor that has moved, with what its acks came to.
pub(super) struct Judged<'a> {
    pub(super) set: &'a AckSet<'a>,
    pub(super) position: Offset,
    pub(super) results: &'a mut [Acked],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CursorAt {
    partition: PartitionId,
    position: Offset,
}

/// The refused completions on one cursor whose messages have not been found yet.
struct Search<'a> {
    cursor: CursorAt,
    results_by_id: HashMap<IdHash, Vec<&'a mut Acked>>,
}

/// Turns the refusals of such acks into `AlreadyCompleted`.
pub(super) async fn forgive_resends(session: &Session, judged: Vec<Judged<'_>>) -> Result<()> {
    let mut searches = searches_for(judged);
    let near: Vec<Span> = searches.iter().map(Search::near_span).collect();
    session.resent_ids.read_each(&near, |index, runs| searches[index].take_in(runs)).await?;

    searches.retain(|search| !search.results_by_id.is_empty());
    let far: Vec<Span> = searches.iter().map(Search::far_span).collect();
    session.resent_ids.read_each(&far, |index, runs| searches[index].take_in(runs)).await
}

fn searches_for(judged: Vec<Judged<'_>>) -> Vec<Search<'_>> {
    let mut searches = BTreeMap::new();
    for Judged { set, position, results } in judged {
        let cursor = CursorAt { partition: set.address.partition, position };
        for (answer, result) in set.answers.iter().zip(results) {
            if answer.status == AckStatus::Completed && matches!(result, Acked::Refused(_)) {
                let search = searches.entry(cursor).or_insert(Search { cursor, results_by_id: HashMap::default() });
                search.results_by_id.entry(answer.id).or_default().push(result);
            }
        }
    }
    searches.into_values().collect()
}

impl Search<'_> {
    fn near_span(&self) -> Span {
        let CursorAt { partition, position } = self.cursor;
        let reach = LOOK_BACK.min(self.results_by_id.len() + FIRST_LOOK_MARGIN);
        Span { partition, from: position.back(reach), to: position + reach }
    }

    fn far_span(&self) -> Span {
        let CursorAt { partition, position } = self.cursor;
        Span { partition, from: position.back(LOOK_BACK), to: position }
    }

    /// A message that is found at or past the cursor is still to be done, so its refusal stands.
    fn take_in(&mut self, runs: &[IdRun]) {
        for (offset, id) in runs.iter().flat_map(IdRun::with_offsets) {
            let Some(results) = self.results_by_id.remove(id) else { continue };
            if offset < self.cursor.position {
                for result in results {
                    *result = Acked::AlreadyCompleted;
                }
            }
        }
    }
}
