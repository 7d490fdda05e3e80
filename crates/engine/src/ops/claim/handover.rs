//! A claim that a push makes for a parked pop, in the commit that appends its messages. So in a quiet broker a message
//! waits for one commit instead of two. A busy one does better to let pushes collect, and to fill each pop.

use std::pin::Pin;
use std::sync::Arc;

use freshq_protocol::Time;
use futures_util::future::{MaybeDone, maybe_done};
use tokio::sync::oneshot;

use super::task::hand_back;
use crate::commit::{Landed, Outcome, Outcomes};
use crate::error::{Error, Result};
use crate::group::backlog::ClaimEnding;
use crate::group::ordered::Reservation;
use crate::group::standby::{HandedOver, Standby, Ticket};
use crate::group::{Group, Terms};
use crate::memory::{Purpose, Room};
use crate::model::{Append, Commit, Lease, LeaseId, Segment};
use crate::ops::delivery::{Delivery, Run};
use crate::session::Session;

/// Such a commit goes on if its request leaves, when its memory is no longer counted. So it must be small.
const LARGEST_BYTES: usize = 64 << 10;
/// On a queue with more groups, asking each for a parked pop would slow every push down.
const MOST_GROUPS: usize = 64;

/// The push's side.
struct Handover {
    group: Arc<Group>,
    standby: Standby,
    reservation: Reservation,
    lease: Lease,
    /// Its time is a guess until it has been appended.
    segment: Segment,
    room: Room,
}

/// Commits a push's appends and, if it can, hands their messages to parked pops.
pub(in crate::ops) async fn append_and_hand_over(session: &Arc<Session>, appends: Vec<Append>) -> Result<Outcomes> {
    let handovers = match &appends[..] {
        [only] if session.committer.is_idle() => Handover::all_of(session, only),
        _ => Vec::new(),
    };
    let commit = Commit { appends, ..Commit::default() };
    if handovers.is_empty() {
        return session.committer.commit(commit).await;
    }
    // As a task of its own, it releases its reservations even if this future is dropped.
    let (reply_to, reply) = oneshot::channel();
    session.context.spawn(commit_with(session.clone(), commit, handovers, reply_to));
    reply.await.unwrap_or(Err(Error::Unavailable))
}

async fn commit_with(
    session: Arc<Session>,
    mut commit: Commit,
    handovers: Vec<Handover>,
    reply_to: oneshot::Sender<Result<Outcomes>>,
) {
    let now = session.now();
    for Handover { reservation, segment, lease, standby, .. } in &handovers {
        commit.cursor_updates.push(reservation.hand_over(segment, lease.id, standby.terms, now));
    }
    let outcome = session.committer.commit(commit).await;
    let mut unwanted = Vec::new();
    for (index, handover) in handovers.into_iter().enumerate() {
        match &outcome {
            Ok(outcomes) => match (outcomes.appends[0], outcomes.cursor_updates[index]) {
                (Outcome::Applied(landed), Outcome::Applied(())) => unwanted.extend(handover.deliver(&session, landed)),
                _ => handover.give_up(&session, None),
            },
            // Any other failure is the push's own, and has left the cursor as it was.
            Err(error) => handover.give_up(&session, error.is_outage().then(|| error.clone())),
        }
    }
    // The pops are answered first, since it is their wait that makes a message late.
    tokio::task::yield_now().await;
    let _ = reply_to.send(outcome);
    for delivery in unwanted {
        Box::pin(hand_back(&session, delivery)).await;
    }
}

impl Handover {
    /// One for each group that has a parked pop, and has finished all that came before on this partition.
    fn all_of(session: &Session, append: &Append) -> Vec<Self> {
        let queue = append.partition.queue;
        if append.frames.footprint() > LARGEST_BYTES || session.catalog.group_count(queue) > MOST_GROUPS {
            return Vec::new();
        }
        let now = session.now();
        let groups = session.catalog.groups_of(queue);
        groups.into_iter().filter_map(|group| Self::new(session, group, append, now)).collect()
    }

    fn new(session: &Session, group: Arc<Group>, Append { partition, frames, .. }: &Append, now: Time) -> Option<Self> {
        if !group.read(|state| state.has_standby()) {
            return None;
        }
        let room = session.context.memory().try_reserve(Purpose::Reads, frames.footprint()).ok()?;
        let (standby, reservation) = group.change(now, |state| state.reserve_ahead(partition.id, frames.len(), now))?;
        let segment = Segment { first: reservation.cursor.position, created_at: now, frames: frames.clone() };
        let lease = Lease { id: LeaseId::random(frames.len() == 1), group: group.id() };
        Some(Self { group, standby, reservation, lease, segment, room })
    }

    /// Returns the delivery if the pop has left.
    fn deliver(self, session: &Session, landed: Landed) -> Option<Delivery> {
        let segment = Segment { created_at: landed.created_at, ..self.segment.clone() };
        let messages = self.reservation.messages_of(&segment);
        let lease = self.standby.terms.is_lease().then_some(self.lease);
        let ending = lease.map_or(ClaimEnding::Free, |lease| ClaimEnding::Leased {
            lease: lease.id,
            messages: session.lease_cache.remember(lease.id, &messages),
            is_worker: self.standby.is_worker,
        });
        self.release(ending, session.now());
        let handed = HandedOver { reservation: self.reservation, lease, messages, segment, room: self.room };
        let Err(Ok(unwanted)) = self.standby.reply_to.send(Ok(handed)) else { return None };
        Some(delivery_of(unwanted))
    }

    fn give_up(self, session: &Session, error: Option<Error>) {
        self.release(ClaimEnding::Free, session.now());
        if let Some(error) = error {
            let _ = self.standby.reply_to.send(Err(error));
        }
    }

    fn release(&self, ending: ClaimEnding, now: Time) {
        let span = self.reservation.span();
        self.group.change(now, |state| state.release(span.partition, span.len(), ending, now));
    }
}

fn delivery_of(HandedOver { reservation, lease, messages, segment, room }: HandedOver) -> Delivery {
    let claimed_at = segment.created_at;
    Delivery { lease, runs: vec![Run::ordered(&reservation, messages, vec![segment], claimed_at)], room }
}

/// The pop's side. It leaves the line when it is dropped. If that is just after its messages were sent to it, they are
/// not handed back, as if its client had hung up just after the reply.
pub(in crate::ops) struct StandingBy {
    group: Arc<Group>,
    ticket: Ticket,
    reply: MaybeDone<oneshot::Receiver<Result<HandedOver>>>,
}

impl StandingBy {
    pub(in crate::ops) fn new(group: &Arc<Group>, most_messages: usize, terms: Terms, is_worker: bool) -> Self {
        let (reply_to, reply) = oneshot::channel();
        let ticket = group.add_standby(Standby { most_messages, terms, is_worker, reply_to });
        Self { group: group.clone(), ticket, reply: maybe_done(reply) }
    }

    /// Returns once a push has taken it and is done.
    pub(in crate::ops) async fn answered(&mut self) {
        (&mut self.reply).await;
    }

    /// Returns false if a push has taken it. The pop must then wait for its [`delivery`](Self::delivery).
    pub(in crate::ops) fn withdraw(&self) -> bool {
        self.group.withdraw_standby(self.ticket)
    }

    pub(in crate::ops) async fn delivery(mut self) -> Result<Option<Delivery>> {
        self.answered().await;
        let reply = Pin::new(&mut self.reply).take_output().and_then(|reply| reply.ok());
        Ok(reply.transpose()?.map(delivery_of))
    }
}

impl Drop for StandingBy {
    fn drop(&mut self) {
        self.withdraw();
    }
}
