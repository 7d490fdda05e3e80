//! Acks, pushes and timers that commit together or not at all.

use uuid::Uuid;

use super::ack::{Ack, AckSet, Acked, Change, Decision, Refusal, Sender, copy_dead_letters, decide, gather};
use super::drafts::{Committed, WholeDraft};
use super::leases::{all_under, known_under};
use super::timers::{Delayed, DelayedDraft, Pushed};
use crate::append::{Duplicates, Message, Part, sort_by_partition};
use crate::error::{Error, Result};
use crate::follow::RowKey;
use crate::model::{Commit, EarlierTimer, IdMap, IdSet, IfMissing, Lease, Places, RangeKey, TimerChange};
use crate::retry::{Retries, until_uncontended};
use crate::session::Session;

#[derive(Clone, Copy, Debug, Default)]
pub struct Transaction<'a> {
    pub tenant: Uuid,
    pub messages: &'a [Message<'a>],
    pub delayed: &'a [Delayed<'a>],
    pub acks: &'a [Ack<'a>],
    pub timers: &'a [TimerChange],
    /// Each must be live at the commit. They also hold for the acks that name no lease of their own.
    pub required_leases: &'a [Lease],
}

/// Unless it is `Committed`, nothing was applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transacted {
    Committed {
        pushed: Pushed,
        acked: Vec<Acked>,
        /// What each change of a timer found.
        timers: Vec<Option<EarlierTimer>>,
    },
    /// The id of the message at this index is stored already.
    Duplicate {
        message: usize,
    },
    /// The id of the delayed push at this index is stored or waiting already.
    DuplicateDelayed {
        push: usize,
    },
    AckRejected {
        ack: usize,
        refusal: Refusal,
    },
    RequiredLeaseLost(Lease),
}

pub(crate) async fn transact(session: &Session, transaction: Transaction<'_>) -> Result<Transacted> {
    let attempt = Attempt {
        session,
        transaction,
        sender: Sender::new(transaction.tenant, transaction.required_leases),
        sets: gather(transaction.acks, &Vec::from_iter(0..transaction.acks.len())),
        parts: sort_by_partition(transaction.messages, IfMissing::Create)?,
    };
    until_uncontended(|retries| attempt.run(retries)).await
}

struct Attempt<'a> {
    session: &'a Session,
    transaction: Transaction<'a>,
    sender: Sender,
    sets: Vec<AckSet<'a>>,
    parts: Vec<Part<'a>>,
}

impl Attempt<'_> {
    async fn run(&self, retries: Retries) -> Result<Transacted> {
        let session = self.session;
        let mut decisions = decide(session, &self.sender, self.transaction.acks, &self.sets).await?;
        if let Some(rejection) = self.first_rejection(&decisions) {
            self.note_unnamed_acks(&decisions).await?;
            return Ok(rejection);
        }
        let changes = || decisions.iter().filter_map(|decision| decision.change.as_ref());
        let mut commit = Commit::whole();
        if let Some(lost) = self.guard_required_leases(changes(), &mut commit).await? {
            return Ok(Transacted::RequiredLeaseLost(lost));
        }
        changes().for_each(|change| change.add_to(&mut commit));
        if changes_something_twice(&commit) {
            return Err(Error::Invalid("acks of one partition must name their lease and group alike".to_owned()));
        }

        let draft = WholeDraft::new(session, &self.parts, Duplicates::Drop, &retries).await?;
        if let Some(message) = draft.stored().iter().position(Option::is_some) {
            return Ok(Transacted::Duplicate { message });
        }
        let delayed = DelayedDraft::new(session, self.transaction.delayed, IfMissing::Create, &retries).await?;
        if let Some(push) = delayed.first_duplicate(&self.are_waiting(&delayed, &retries).await?) {
            return Ok(Transacted::DuplicateDelayed { push });
        }
        commit.timer_changes.extend(delayed.timers.iter().cloned().map(TimerChange::SetNew));
        commit.timer_changes.extend_from_slice(self.transaction.timers);

        let copies = copy_dead_letters(session, self.transaction.acks, &mut decisions).await?;
        commit.dead_letters.extend(copies.letters.iter().flatten().cloned());
        let rows = RowKey::all_of(&commit).collect();
        match draft.commit(session, commit).await {
            Ok(Committed { placed, mut timers }) => {
                decisions.iter().for_each(|decision| decision.note_failures(session, self.transaction.acks));
                let deferred = delayed.results(&Vec::from_iter(timers.drain(..delayed.timers.len())));
                Ok(Transacted::Committed {
                    pushed: Pushed { placed, deferred },
                    acked: self.results(&decisions),
                    timers,
                })
            }
            Err(error) if error.is_contention() => {
                session.positions.refresh(rows).await?;
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    /// A timer that waits already makes the commit fail, so it is looked for only after that.
    async fn are_waiting(&self, delayed: &DelayedDraft, retries: &Retries) -> Result<Vec<bool>> {
        if delayed.timers.is_empty() || !retries.is_retrying() {
            return Ok(Vec::new());
        }
        Ok(self.session.context.storage().are_waiting(&delayed.timers).await?)
    }

    /// A transaction confirms only acks that take effect in it. Letting a repeated or an overruled one through
    /// would store its pushes although the message was handled before, or will be again.
    fn first_rejection(&self, decisions: &[Decision]) -> Option<Transacted> {
        self.results(decisions).into_iter().enumerate().find_map(|(ack, result)| {
            let refusal = match result {
                Acked::Applied { .. } | Acked::DeadLettered => return None,
                Acked::Overruled => Refusal::Overruled,
                Acked::AlreadyCompleted => Refusal::AlreadyCompleted,
                Acked::Refused(refusal) => refusal,
            };
            Some(Transacted::AckRejected { ack, refusal })
        })
    }

    /// A `LeaseNotNamed` refusal is noted even though the transaction fails.
    async fn note_unnamed_acks(&self, decisions: &[Decision]) -> Result<()> {
        let refused = decisions.iter().filter(|one| one.results.contains(&Acked::Refused(Refusal::LeaseNotNamed)));
        let mut notes = Commit::default();
        // In an unordered queue a decision can also settle other messages, which must not happen here.
        let only_refused = refused.filter(|one| one.results.iter().all(|result| matches!(result, Acked::Refused(_))));
        for change in only_refused.filter_map(|decision| decision.change.as_ref()) {
            change.add_to(&mut notes);
        }
        self.session.committer.commit(notes).await.map(drop)
    }

    /// The commit checks each lease that an ack is made under. For every other required lease, this adds an update
    /// that changes nothing, so that the commit checks it too. Returns a lease that is known to have ended.
    async fn guard_required_leases(
        &self,
        changes: impl Iterator<Item = &Change>,
        guards: &mut Commit,
    ) -> Result<Option<Lease>> {
        let tenant = self.transaction.tenant;
        let mut guarded: IdSet<_> = changes.map(|change| change.lease).collect();
        for &lease in self.transaction.required_leases {
            if !guarded.insert(lease.id) {
                continue;
            }
            let mut held = known_under(self.session, tenant, lease);
            if held.rows() == 0 {
                // This also brings the later leases, unless the backlog of their group is still being read.
                self.session.sync().await?;
                held = all_under(self.session, tenant, lease).await?;
            }
            if held.rows() == 0 {
                return Ok(Some(lease));
            }
            guards.cursor_updates.extend(held.cursor_updates.pop());
            guards.range_updates.extend(held.range_updates.pop());
        }
        Ok(None)
    }

    /// In the order of the request.
    fn results(&self, decisions: &[Decision]) -> Vec<Acked> {
        let mut results = vec![Acked::AlreadyCompleted; self.transaction.acks.len()];
        for decision in decisions {
            decision.scatter(&mut results);
        }
        results
    }
}

fn changes_something_twice(commit: &Commit) -> bool {
    let mut cursors = IdSet::default();
    let mut changed = IdMap::<RangeKey, Places>::default();
    let mut transitions =
        commit.range_updates.iter().flat_map(|update| update.transitions.iter().map(|one| (update.key, one.places)));
    let is_repeated = |(key, places): (RangeKey, Places)| {
        let earlier = changed.entry(key).or_default();
        let overlap = *earlier & places;
        *earlier = *earlier | places;
        !overlap.is_empty()
    };
    !commit.cursor_updates.iter().all(|update| cursors.insert(update.key)) || transitions.any(is_repeated)
}
