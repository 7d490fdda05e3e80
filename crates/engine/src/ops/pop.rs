//! A pop reserves what is ready and claims it. If nothing is, it parks until something may be.

use std::sync::Arc;
use std::time::Duration;

use freshq_protocol::limits;
use futures_util::future::{OptionFuture, select_all};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use uuid::Uuid;

use super::claim::{Claimed, OrderedClaim, PAUSE_WHILE_LOCKED, Pick, Slot, StandingBy, UnorderedClaim, run_to_its_end};
use super::delivery::Delivery;
use super::subscribe::{Source, Subscriber};
use crate::error::{Error, Result};
use crate::group::unordered::Aim;
use crate::group::{Group, PopLimits, Terms};
use crate::model::Subscription;
use crate::retry::GIVE_UP_AFTER;
use crate::session::Session;
use crate::storage::StorageError;

/// When a pop first finds nothing, it reads the journal unless the last look at that is younger than this.
const EMPTY_IS_TRUE_FOR: Duration = Duration::from_millis(100);
/// Before it says that there is nothing, a pop gives messages that were pushed in SQL this long to be appended.
const WAIT_FOR_STAGED: Duration = Duration::from_millis(250);
/// A lock is usually another broker's slow commit, and an empty reply would say that the queue is drained. So a pop
/// that has met one tries again for this long past its deadline.
const OUTWAIT_LOCKS_FOR: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Pop<'a> {
    pub tenant: Uuid,
    pub source: Source<'a>,
    pub group: &'a str,
    /// It counts only at the group's first pop.
    pub subscription: Subscription,
    pub wanted: PopLimits,
    /// A lower limit on the messages, if they come from unordered queues. Those could all run at once, so a consumer
    /// takes only as many as it can start.
    pub most_unordered: Option<usize>,
    pub terms: Terms,
    pub wait: Duration,
    /// A consumer that sends no heartbeats is counted as a worker by its pops.
    pub counts_as_worker: bool,
}

impl Pop<'_> {
    /// Whether it waits, and the error is an outage or a lock, which may pass and has cost it nothing.
    pub fn can_wait_out(&self, error: &Error) -> bool {
        // Messages may have been completed without reaching anyone, and the consumer should know.
        let may_have_lost_some =
            matches!(self.terms, Terms::AutoAck) && matches!(error, Error::Storage(StorageError::Interrupted(_)));
        let may_pass = error.is_outage() || matches!(error, Error::Contended);
        !self.wait.is_zero() && may_pass && !may_have_lost_some
    }

    fn unordered_messages(&self) -> usize {
        self.wanted.messages().min(self.most_unordered.unwrap_or(usize::MAX))
    }
}

/// A pop that finds only messages for other groups reserves this many times more in its next try. Otherwise a pop for
/// one message would need commits for each message of a long run of those.
const REACH_GROWTH: usize = 4;

pub(crate) async fn pop(session: &Arc<Session>, pop: &Pop<'_>, deadline: Instant) -> Result<Option<Delivery>> {
    let resources = &session.context.resources;
    let mut subscriber = Subscriber::new(pop.tenant, pop.source, pop.group, pop.subscription);
    let selector_notifier = match pop.source {
        Source::Discovery(selector) => Some(session.catalog.selector_notifier(pop.tenant, selector)),
        Source::Queue(_) | Source::Existing(_) | Source::Queues(_) | Source::Partition { .. } => None,
    };
    let mut has_checked_journal = false;
    let mut retry_locked_at = None;
    let mut parking_place = None;
    let mut parked = None;
    let mut reach = pop.unordered_messages();
    loop {
        session.context.check_not_ended()?;
        // This is made before the queues are looked up, so that none can be created unnoticed in between.
        let queues_changed = OptionFuture::from(selector_notifier.as_ref().map(|notifier| notifier.notified()));
        let groups = subscriber.groups(session).await?;
        linger(session, pop, &groups, deadline).await;

        // Other threads add to the groups at any moment, so what an empty reply rests on must be known before it looks.
        let were_scanned = groups.iter().all(|group| group.is_scanned());
        let reserved = reserve(session, pop, reach, &groups);
        drop(parked.take());
        if !reserved.is_empty() {
            match reserved.claim(session, pop).await? {
                Claimed::Delivery(delivery) => return Ok(Some(delivery)),
                Claimed::Locked => retry_locked_at = Some(Instant::now() + PAUSE_WHILE_LOCKED),
                Claimed::PassedOver => reach = (REACH_GROWTH * reach).min(limits::BATCH).max(reach),
                Claimed::Nothing => {}
            }
            // The next pop goes on from where this one has got to.
            if Instant::now() > deadline + GIVE_UP_AFTER {
                return Ok(None);
            }
            continue;
        }

        if resources.stopping.is_cancelled() {
            return Ok(None);
        }
        let is_last_look = Instant::now() >= deadline;
        if !has_checked_journal {
            has_checked_journal = true;
            let must_read = may_have_missed_something(session, is_last_look);
            if must_read {
                session.sync().await?;
            }
            if is_last_look {
                let _ = Box::pin(timeout(WAIT_FOR_STAGED, session.follower.staged_tried())).await;
            }
            // Even if not by this pop, the journal may have been read after `reserve` had looked.
            if must_read || is_last_look {
                continue;
            }
        }
        if is_last_look {
            if let Some(retry_at) = retry_locked_at.take_if(|at| *at < deadline + OUTWAIT_LOCKS_FOR) {
                sleep_until(retry_at).await;
                continue;
            }
            if were_scanned && !groups.iter().any(|group| group.is_closed()) {
                return Ok(None);
            }
            Box::pin(session.wait_for_scans(&groups)).await?;
            continue;
        }

        if parking_place.is_none() {
            let place = resources.parking.try_acquire();
            parking_place = Some(place.map_err(|_| Error::Overloaded("too many pops are waiting"))?);
            resources.pop_parked.notify_one();
        }
        let mut standing_by = stand_by(pop, &groups);
        let waiting = parked.insert(Parked::new(session, pop, groups));
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(standing_by.as_mut().map(StandingBy::answered)) => {}
            () = waiting.woken() => {}
            Some(()) = queues_changed => {}
            () = sleep_until(deadline) => {}
            () = resources.stopping.cancelled() => {}
        }
        if let Some(taken) = standing_by.filter(|standing_by| !standing_by.withdraw()) {
            // If this pop was woken for other work, another one gets that.
            parked = None;
            if let Some(delivery) = taken.delivery().await? {
                return Ok(Some(delivery));
            }
        }
    }
}

/// Lets a push claim for the pop, if that takes any partition of one ordered queue and waits for no fuller batch.
fn stand_by(pop: &Pop<'_>, groups: &[Arc<Group>]) -> Option<StandingBy> {
    let ([group], None) = (groups, pop.source.partition()) else { return None };
    let is_eager = group.is_ordered() && group.read(|state| state.queue().options.min_pop_wait_time == 0);
    is_eager.then(|| StandingBy::new(group, pop.wanted.messages(), pop.terms, pop.counts_as_worker))
}

fn may_have_missed_something(session: &Session, is_last_look: bool) -> bool {
    // A client may have just pushed through another broker, and expects to get that message here.
    let needs_the_latest = is_last_look && session.context.resources.peers() > 0;
    needs_the_latest || !session.follower.is_fresher_than(EMPTY_IS_TRUE_FOR)
}

/// One of the two is empty, since a claim is either on ordered queues or on unordered ones.
#[derive(Default)]
struct Reserved {
    slots: Vec<Slot>,
    picks: Vec<Pick>,
}

impl Reserved {
    fn is_empty(&self) -> bool {
        self.slots.is_empty() && self.picks.is_empty()
    }

    async fn claim(self, session: &Arc<Session>, pop: &Pop<'_>) -> Result<Claimed> {
        if self.picks.is_empty() {
            let claim = OrderedClaim { slots: self.slots, terms: pop.terms, is_worker: pop.counts_as_worker };
            return run_to_its_end(session, |session, _| claim.run(session)).await;
        }
        let claim =
            UnorderedClaim::new(self.picks, pop.terms, Aim::Deliver(pop.unordered_messages()), pop.counts_as_worker);
        run_to_its_end(session, |session, abandoned| claim.run(session, abandoned)).await
    }
}

/// Of unordered queues it reserves `reach` messages, which may be more than it will deliver.
fn reserve(session: &Session, pop: &Pop<'_>, reach: usize, groups: &[Arc<Group>]) -> Reserved {
    let now = session.now();
    let only = pop.source.partition();
    let mut wanted = pop.wanted;
    let mut within_reach = PopLimits::new(reach, pop.wanted.partitions());
    let mut reserved = Reserved::default();
    for group in groups {
        session.scans.hurry(group);
        group.change(now, |state| {
            if pop.counts_as_worker {
                state.count_pop();
            }
            if group.is_ordered() && reserved.picks.is_empty() {
                let reservations = state.reserve(only, &mut wanted, now);
                reserved.slots.extend(reservations.into_iter().map(|reservation| Slot::new(group, reservation, now)));
            } else if !group.is_ordered() && reserved.slots.is_empty() {
                let selections = state.select(only, &mut within_reach, now);
                reserved.picks.extend(selections.into_iter().map(|selection| Pick::new(group, selection)));
            }
        });
    }
    reserved
}

/// With `minPopWaitTime`, waits a little for a batch that has begun to fill.
async fn linger(session: &Session, pop: &Pop<'_>, groups: &[Arc<Group>], deadline: Instant) {
    let (Source::Queue(_), [group]) = (pop.source, groups) else { return };
    let patience = Duration::from_millis(group.read(|state| state.queue().options.min_pop_wait_time).into());
    if patience.is_zero() {
        return;
    }
    let until = deadline.min(Instant::now() + patience);
    let look_every = (patience / 20).clamp(Duration::from_millis(5), Duration::from_millis(100));
    let is_filling = || (1..pop.wanted.messages() as u64).contains(&group.read(|state| state.waiting()));
    let may_wait = || !session.context.resources.stopping.is_cancelled() && !group.is_closed() && !group.is_paused();
    while Instant::now() < until && is_filling() && may_wait() {
        sleep(look_every).await;
    }
}

/// A pop that waits for its groups. It holds no connection to the storage.
struct Parked<'a> {
    session: &'a Session,
    pop: &'a Pop<'a>,
    groups: Vec<Arc<Group>>,
    notifiers: Vec<Arc<Notify>>,
}

impl<'a> Parked<'a> {
    fn new(session: &'a Session, pop: &'a Pop<'a>, groups: Vec<Arc<Group>>) -> Self {
        let now = session.now();
        let notifiers = groups.iter().map(|group| group.notifier(pop.source.partition())).collect();
        for group in &groups {
            group.change(now, |state| {
                if pop.counts_as_worker {
                    state.count_parked(now);
                }
                // A partition's notifier exists only from now on, and it may have become ready a moment ago.
                state.pass_on_wakeup(pop.source.partition());
            });
        }
        Self { session, pop, groups, notifiers }
    }

    /// Returns when a group may have something for it, or has been closed.
    async fn woken(&self) {
        let woken_by = async |index: usize| {
            tokio::select! {
                biased;
                () = self.notifiers[index].notified() => {}
                () = self.groups[index].closed() => {}
            }
        };
        match self.groups.len() {
            0 => self.session.context.ended.cancelled().await,
            1 => woken_by(0).await,
            count => _ = select_all((0..count).map(|index| Box::pin(woken_by(index)))).await,
        }
    }
}

impl Drop for Parked<'_> {
    fn drop(&mut self) {
        let now = self.session.now();
        for group in &self.groups {
            group.change(now, |state| {
                if self.pop.counts_as_worker {
                    state.count_unparked(now);
                }
                // This pop may have been woken for work that it has not taken.
                state.pass_on_wakeup(self.pop.source.partition());
            });
        }
    }
}
