//! Completing a message that is finished already is harmless: the reply to the first ack was lost.
//!
//! An id can occur twice, as after the replay of a dead letter. If one copy has been delivered and is still open, the
//! ack counts as a late one for that copy, and its refusal stands.

use std::collections::BTreeMap;

use foldhash::HashMap;
use freshq_protocol::{AckStatus, limits};

use super::decision::Decision;
use super::set::{Ack, Acked};
use crate::error::Result;
use crate::group::Group;
use crate::model::{IdHash, Offset, Span};
use crate::session::Session;
use crate::storage::IdRun;

/// How far behind its cursor a resent ack is recognised.
const LOOK_BACK: usize = limits::BATCH;
/// The message of a resent ack is nearly always close to the cursor. So the first look goes back only this much
/// further than there are ids to find.
const FIRST_LOOK_MARGIN: usize = 100;

/// A decision on a cursor that has moved.
pub(super) struct Judged<'a> {
    pub(super) group: &'a Group,
    /// From the cursor to the last message that has been delivered.
    pub(super) open: Span,
    pub(super) decision: &'a mut Decision,
}

/// The refused completions on one cursor whose messages have not been found yet.
struct Search<'a> {
    group: &'a Group,
    open: Span,
    results_by_id: HashMap<IdHash, Vec<&'a mut Acked>>,
}

/// Turns the refusal of each completion whose message is finished into `AlreadyCompleted`.
pub(super) async fn forgive_resends(session: &Session, acks: &[Ack<'_>], judged: Vec<Judged<'_>>) -> Result<()> {
    let mut searches = searches_for(acks, judged);
    let near: Vec<Span> = searches.iter().map(Search::near_span).collect();
    session.resent_ids.read_each(&near, |index, runs| searches[index].take_in(runs)).await?;

    // Only the ids that were not near their cursor are worth the long look back.
    searches.retain(|search| !search.results_by_id.is_empty());
    let far: Vec<Span> = searches.iter().map(Search::far_span).collect();
    session.resent_ids.read_each(&far, |index, runs| searches[index].take_in(runs)).await
}

fn searches_for<'a>(acks: &[Ack<'_>], judged: Vec<Judged<'a>>) -> Vec<Search<'a>> {
    let mut searches = BTreeMap::new();
    for Judged { group, open, decision } in judged {
        for (ack, result) in decision.acks.iter().map(|index| &acks[*index]).zip(&mut decision.results) {
            if ack.status == AckStatus::Completed && matches!(result, Acked::Refused(_)) {
                let new_search = || Search { group, open, results_by_id: HashMap::default() };
                let search = searches.entry((group.id(), open)).or_insert_with(new_search);
                search.results_by_id.entry(ack.id).or_default().push(result);
            }
        }
    }
    searches.into_values().collect()
}

impl Search<'_> {
    /// The open messages, and a few before them.
    fn near_span(&self) -> Span {
        let reach = LOOK_BACK.min(self.results_by_id.len() + FIRST_LOOK_MARGIN);
        Span { from: self.open.from.back(reach), ..self.open.first(limits::BATCH) }
    }

    fn far_span(&self) -> Span {
        Span { from: self.open.from.back(LOOK_BACK), to: self.open.from, ..self.open }
    }

    fn take_in(&mut self, runs: &[IdRun]) {
        let ids = runs.iter().flat_map(IdRun::with_offsets);
        let found = ids.filter(|(_, id)| self.results_by_id.contains_key(id));
        let (open, finished): (Vec<_>, Vec<_>) = found.partition(|(offset, _)| self.is_open(*offset));
        for (_, id) in open {
            self.results_by_id.remove(id);
        }
        for (_, id) in finished {
            for result in self.results_by_id.remove(id).unwrap_or_default() {
                *result = Acked::AlreadyCompleted;
            }
        }
    }

    fn is_open(&self, offset: Offset) -> bool {
        offset >= self.open.from
            || self.group.read(|state| state.ranges().range_with(self.open.partition, offset).is_some())
    }
}
