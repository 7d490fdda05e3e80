//! Completing a message that is already behind the cursor is harmless: the reply to the first ack was lost.
//!
//! An id can occur twice, as after the replay of a dead letter. If one copy has been delivered and is still open, the
//! ack counts as a late one for that copy, and its refusal stands.

use std::collections::BTreeMap;

use foldhash::HashMap;
use freshq_protocol::{AckStatus, limits};

use super::set::{AckSet, Acked};
use crate::error::Result;
use crate::model::{IdHash, Span};
use crate::session::Session;
use crate::storage::IdRun;

/// How far behind its cursor a resent ack is recognised.
const LOOK_BACK: usize = limits::BATCH;
/// The message of a resent ack is nearly always close to the cursor. So the first look goes back only this much
/// further than there are ids to find.
const FIRST_LOOK_MARGIN: usize = 100;

/// A set on a cursor that has moved, with what its acks came to.
pub(super) struct Judged<'a> {
    pub(super) set: &'a AckSet<'a>,
    /// From the cursor to the last message that has been delivered.
    pub(super) open: Span,
    pub(super) results: &'a mut [Acked],
}

/// The refused completions on one cursor whose messages have not been found yet.
struct Search<'a> {
    open: Span,
    results_by_id: HashMap<IdHash, Vec<&'a mut Acked>>,
}

/// Turns the refusal of each completion whose message is behind the cursor into `AlreadyCompleted`.
pub(super) async fn forgive_resends(session: &Session, judged: Vec<Judged<'_>>) -> Result<()> {
    let mut searches = searches_for(judged);
    let near: Vec<Span> = searches.iter().map(Search::near_span).collect();
    session.resent_ids.read_each(&near, |index, runs| searches[index].take_in(runs)).await?;

    // Only the ids that were not near their cursor are worth the long look back.
    searches.retain(|search| !search.results_by_id.is_empty());
    let far: Vec<Span> = searches.iter().map(Search::far_span).collect();
    session.resent_ids.read_each(&far, |index, runs| searches[index].take_in(runs)).await
}

fn searches_for(judged: Vec<Judged<'_>>) -> Vec<Search<'_>> {
    let mut searches = BTreeMap::new();
    for Judged { set, open, results } in judged {
        for (answer, result) in set.answers.iter().zip(results) {
            if answer.status == AckStatus::Completed && matches!(result, Acked::Refused(_)) {
                let search = searches.entry(open).or_insert(Search { open, results_by_id: HashMap::default() });
                search.results_by_id.entry(answer.id).or_default().push(result);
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
        let position = self.open.from;
        let ids = || runs.iter().flat_map(IdRun::with_offsets);
        for (_, open_id) in ids().filter(|(offset, _)| *offset >= position) {
            self.results_by_id.remove(open_id);
        }
        for (_, done_id) in ids().filter(|(offset, _)| *offset < position) {
            for result in self.results_by_id.remove(done_id).unwrap_or_default() {
                *result = Acked::AlreadyCompleted;
            }
        }
    }
}
