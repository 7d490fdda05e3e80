use freshq_protocol::AckStatus;

use super::set::{Ack, AckSet, Acked, Refusal};
use crate::failures::Failure;
use crate::follow::RowKey;
use crate::group::answers::{Effect, ToDeadLetter};
use crate::model::{Commit, CursorKey, CursorUpdate, LeaseId, RangeUpdate};
use crate::session::Session;

/// What some acks come to, if its change is applied. In an ordered queue they are a whole set.
pub(crate) struct Decision {
    /// Their indexes in the request, and a result for each.
    pub(crate) acks: Vec<usize>,
    pub(crate) results: Vec<Acked>,
    pub(crate) change: Option<Change>,
}

pub(crate) struct Change {
    pub(super) update: Update,
    /// The lease that it is made under.
    pub(crate) lease: LeaseId,
    /// Its `answer_index` counts among the acks of the decision.
    pub(super) dead_letter: Option<ToDeadLetter>,
}

pub(super) enum Update {
    Cursor(CursorUpdate),
    Range(RangeUpdate),
}

impl Decision {
    pub(super) fn refuse(set: &AckSet<'_>, refusal: Refusal) -> Self {
        Self { acks: set.indexes.clone(), results: vec![Acked::Refused(refusal); set.indexes.len()], change: None }
    }

    pub(super) fn refuses_any(&self) -> bool {
        self.results.iter().any(|result| matches!(result, Acked::Refused(_)))
    }

    /// Notes those of its acks that told of a failure, once its change is committed. Dead letters are noted with their
    /// commit.
    pub(crate) fn note_failures(&self, session: &Session, acks: &[Ack<'_>]) {
        let Some(change) = &self.change else { return };
        for (index, result) in self.acks.iter().zip(&self.results) {
            let Ack { status, id, error, .. } = acks[*index];
            if status == AckStatus::Failed && matches!(result, Acked::Applied { .. }) {
                session.committer.recorder().note_failure(change.cursor(), id, Failure::error_from(error), false);
            }
        }
    }

    /// Puts its results at their indexes among those of the request.
    pub(crate) fn scatter(&self, all: &mut [Acked]) {
        for (index, result) in self.acks.iter().zip(&self.results) {
            all[*index] = *result;
        }
    }
}

impl Change {
    pub(crate) fn add_to(&self, commit: &mut Commit) {
        match &self.update {
            Update::Cursor(update) => commit.cursor_updates.push(update.clone()),
            Update::Range(update) => commit.range_updates.push(update.clone()),
        }
    }

    pub(super) fn cursor(&self) -> CursorKey {
        match &self.update {
            Update::Cursor(update) => update.key,
            Update::Range(update) => update.key.cursor,
        }
    }

    pub(super) fn row(&self) -> RowKey {
        match &self.update {
            Update::Cursor(update) => update.key.into(),
            Update::Range(update) => update.key.into(),
        }
    }
}

impl Acked {
    pub(super) fn of(effect: Effect, lease_released: bool) -> Self {
        match effect {
            Effect::Applied => Self::Applied { lease_released },
            Effect::DeadLettered => Self::DeadLettered,
            Effect::Overruled => Self::Overruled,
            Effect::Unmatched => Self::Refused(Refusal::NotInLease),
            Effect::LeaseNotNamed => Self::Refused(Refusal::LeaseNotNamed),
        }
    }
}
