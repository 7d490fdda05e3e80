//! Acks and pushes that commit together or not at all.

use uuid::Uuid;

use super::ack::{Ack, AckSet, Acked, Change, Decision, Refusal, Sender, copy_dead_letters, decide, gather};
use super::drafts::WholeDraft;
use super::leases::{catch_up_on, updates_under};
use crate::append::{Duplicates, Message, Part, Placed, sort_by_partition};
use crate::error::{Error, Result};
use crate::model::{Commit, CursorUpdate, IdSet, Lease};
use crate::retry::Retries;
use crate::session::Session;

#[derive(Clone, Copy, Debug)]
pub struct Transaction<'a> {
    pub tenant: Uuid,
    pub messages: &'a [Message<'a>],
    pub acks: &'a [Ack<'a>],
    /// Each must be live at the commit. They also hold for the acks that name no lease of their own.
    pub required_leases: &'a [Lease],
}

/// Unless it is `Committed`, nothing was applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transacted {
    Committed {
        placed: Vec<Placed>,
        acked: Vec<Acked>,
    },
    /// The id of the message at this index is stored already.
    Duplicate {
        message: usize,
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
        sets: gather(transaction.acks),
        parts: sort_by_partition(transaction.messages)?,
    };
    let mut retries = Retries::default();
    loop {
        match attempt.run(&retries).await {
            Err(error) if error.is_contention() => retries.next().await?,
            outcome => return outcome,
        }
    }
}

struct Attempt<'a> {
    session: &'a Session,
    transaction: Transaction<'a>,
    sender: Sender,
    sets: Vec<AckSet<'a>>,
    parts: Vec<Part<'a>>,
}

/// How a commit can check the required leases, unless one is known to have ended.
enum Guards {
    Updates(Vec<CursorUpdate>),
    LeaseLost(Lease),
}

impl Attempt<'_> {
    async fn run(&self, retries: &Retries) -> Result<Transacted> {
        let session = self.session;
        let mut decisions = decide(session, &self.sender, &self.sets).await?;
        if let Some(rejection) = self.first_rejection(&decisions) {
            self.note_unnamed_acks(&decisions).await?;
            return Ok(rejection);
        }
        let changes = || decisions.iter().filter_map(|decision| decision.change.as_ref());
        let mut cursor_updates = match self.guard_required_leases(changes()).await? {
            Guards::Updates(updates) => updates,
            Guards::LeaseLost(lost) => return Ok(Transacted::RequiredLeaseLost(lost)),
        };
        cursor_updates.extend(changes().map(|change| change.update.clone()));
        let keys: IdSet<_> = cursor_updates.iter().map(|update| update.key).collect();
        if keys.len() < cursor_updates.len() {
            return Err(Error::Invalid("acks of one partition must name their lease and group alike".to_owned()));
        }

        let draft = WholeDraft::new(session, &self.parts, Duplicates::Drop, retries).await?;
        if let Some(message) = draft.first_stored() {
            return Ok(Transacted::Duplicate { message });
        }
        let copies = copy_dead_letters(session, self.transaction.acks, &self.sets, &mut decisions).await?;
        let dead_letters = copies.letters.iter().flatten().cloned().collect();
        match draft.commit(session, Commit { cursor_updates, dead_letters, ..Commit::whole() }).await {
            Ok(placed) => Ok(Transacted::Committed { placed, acked: self.results(&decisions) }),
            Err(error) if error.is_contention() => {
                session.positions.refresh(Vec::from_iter(keys)).await?;
                Err(error)
            }
            Err(error) => Err(error),
        }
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

    /// A `LeaseNotNamed` refusal is noted in the cursor even though the transaction fails.
    async fn note_unnamed_acks(&self, decisions: &[Decision]) -> Result<()> {
        let refused = decisions.iter().filter(|one| one.results.contains(&Acked::Refused(Refusal::LeaseNotNamed)));
        let notes = refused.filter_map(|decision| Some(decision.change.as_ref()?.update.clone()));
        self.session.committer.update_cursors(notes.collect()).await.map(drop)
    }

    /// The commit checks each lease that an ack is made under. For every other required lease, this gives an update
    /// that changes nothing, so that the commit checks it too.
    async fn guard_required_leases(&self, changes: impl Iterator<Item = &Change>) -> Result<Guards> {
        let guard_for = |lease| updates_under(self.session, self.transaction.tenant, lease).into_iter().next();
        let mut guarded: IdSet<_> = changes.map(|change| change.lease).collect();
        let mut guards = Vec::new();
        for &lease in self.transaction.required_leases {
            if guarded.contains(&lease.id) {
                continue;
            }
            let mut guard = guard_for(lease);
            if guard.is_none() {
                // This also brings the later leases, unless the backlog of their group is still being read.
                catch_up_on(self.session, lease).await?;
                guard = guard_for(lease);
            }
            let Some(guard) = guard else { return Ok(Guards::LeaseLost(lease)) };
            guards.push(guard);
            guarded.insert(lease.id);
        }
        Ok(Guards::Updates(guards))
    }

    /// In the order of the request.
    fn results(&self, decisions: &[Decision]) -> Vec<Acked> {
        let mut results = vec![Acked::AlreadyCompleted; self.transaction.acks.len()];
        for (set, decision) in self.sets.iter().zip(decisions) {
            set.scatter(&decision.results, &mut results);
        }
        results
    }
}
