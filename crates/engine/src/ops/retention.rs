//! Deletes old messages. It works from a list of when each queue can next have any, so a queue at rest costs nothing.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use freshq_protocol::{QueueOptions, Time};

use super::overdue::dead_letter_overdue;
use crate::due::DueList;
use crate::error::Result;
use crate::group::Group;
use crate::model::{IdMap, Queue, QueueId};
use crate::session::Session;
use crate::storage::{Expiry, SweepPlace};

/// Queues whose oldest message is looked up in one statement.
const PAGE: usize = 5000;
/// A change of options at another broker stops a sweep after this long at most, and one more step.
const OPTIONS_ARE_TRUE_FOR: Duration = Duration::from_millis(50);

/// What retention remembers between its rounds. One broker at a time should run them, though two do no harm.
#[derive(Default)]
pub struct Retention {
    /// The session that the lists were made for.
    session: Weak<Session>,
    due: DueList<QueueId>,
    /// When the last sweep that went through all of a queue began.
    swept_at: IdMap<QueueId, Time>,
}

struct Sweep {
    queue: QueueId,
    /// Ages count up to this time, so a sweep ends even while messages keep coming of age.
    began_at: Time,
    place: SweepPlace,
}

impl Retention {
    /// Goes on until nothing more is due. A queue that fails is left for the next round, and holds up no other.
    pub async fn round(&mut self, session: &Arc<Session>) -> Result<()> {
        self.note_changed_queues(session);
        let now = session.now();
        let due: Vec<QueueId> = self.due.take_due(now);
        let queues: Vec<Arc<Queue>> = due.iter().filter_map(|id| self.queue_with_retention(session, *id)).collect();
        // Each stays due unless it is found to have nothing old.
        for queue in &queues {
            self.due.set(queue.id, now);
        }
        let mut sweeps = VecDeque::new();
        for page in queues.chunks(PAGE) {
            sweeps.extend(self.plan_sweeps(session, page, now).await?);
        }

        let mut outcome = Ok(());
        // Queues take turns step by step, so a huge one does not keep the others waiting.
        while let Some(mut sweep) = sweeps.pop_front() {
            match sweep.step(session).await {
                Ok(Step::More) => sweeps.push_back(sweep),
                Ok(Step::Done) => _ = self.swept_at.insert(sweep.queue, sweep.began_at),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    fn note_changed_queues(&mut self, session: &Arc<Session>) {
        let mut changed = session.catalog.take_changed_queues();
        if !Weak::ptr_eq(&self.session, &Arc::downgrade(session)) {
            *self = Self { session: Arc::downgrade(session), ..Self::default() };
            changed.extend(session.catalog.all_queues().iter().map(|queue| queue.id));
        }
        for queue in changed {
            self.swept_at.remove(&queue);
            self.due.set(queue, Time::EPOCH);
        }
    }

    fn queue_with_retention(&mut self, session: &Session, id: QueueId) -> Option<Arc<Queue>> {
        let queue = session.catalog.queue(id).filter(|queue| shortest_retention(&queue.options).is_some());
        if queue.is_none() {
            self.swept_at.remove(&id);
        }
        queue
    }

    async fn plan_sweeps(&mut self, session: &Session, queues: &[Arc<Queue>], now: Time) -> Result<Vec<Sweep>> {
        let ids: Vec<QueueId> = queues.iter().map(|queue| queue.id).collect();
        let oldest = session.context.storage().oldest_messages(&ids).await?;
        let oldest: IdMap<QueueId, Time> = oldest.into_iter().map(|one| (one.queue, one.created_at)).collect();
        let mut sweeps = Vec::new();
        for queue in queues {
            // Whatever is pushed to an empty queue is younger than this moment.
            let oldest = oldest.get(&queue.id).copied().unwrap_or(now);
            let first_old_at = oldest.plus(shortest_retention(&queue.options).unwrap_or_default().into());
            if first_old_at > now {
                self.due.set(queue.id, first_old_at);
            } else if self.may_find_something(session, queue, oldest, now) {
                sweeps.push(Sweep { queue: queue.id, began_at: now, place: SweepPlace::default() });
            }
        }
        Ok(sweeps)
    }

    /// A group that has stopped can hold old messages back for ever. Sweeping its queue again is of use only while
    /// something that was consumed can still come of age.
    fn may_find_something(&self, session: &Session, queue: &Queue, oldest: Time, now: Time) -> bool {
        let Some(swept_at) = self.swept_at.get(&queue.id) else { return true };
        if queue.options.expiry().is_some_and(|seconds| now.since(oldest) >= f64::from(seconds)) {
            return true;
        }
        let options = &queue.options;
        let longest_wait = f64::from(options.consumed_expiry().unwrap_or_default().max(options.max_wait_time_seconds));
        let may_have_more = |group: &Arc<Group>| {
            if !group.is_scanned() {
                return true;
            }
            let has_overdue = options.max_wait_time_seconds > 0 && group.depth() > 0;
            let last_comes_of_age_at = group.read(|state| state.changed_at()).plus(longest_wait);
            has_overdue || last_comes_of_age_at >= *swept_at
        };
        session.catalog.groups_of(queue.id).iter().any(may_have_more)
    }
}

enum Step {
    More,
    Done,
}

impl Sweep {
    async fn step(&mut self, session: &Arc<Session>) -> Result<Step> {
        // The options are read for each step, so that turning retention off stops a sweep that is under way.
        if !session.follower.is_fresher_than(OPTIONS_ARE_TRUE_FOR) {
            session.sync().await?;
        }
        let queue = session.catalog.queue(self.queue).filter(|queue| shortest_retention(&queue.options).is_some());
        let Some(queue) = queue else { return Ok(Step::Done) };
        let options = &queue.options;
        if options.max_wait_time_seconds > 0 {
            let mut has_moved_any = false;
            for group in session.catalog.groups_of(self.queue) {
                has_moved_any |= dead_letter_overdue(session, &group, self.began_at).await?;
            }
            if has_moved_any {
                return Ok(Step::More);
            }
        }
        let before = |age: Option<u32>| age.map_or(Time::EPOCH, |seconds| self.began_at.plus(-f64::from(seconds)));
        let expiry = Expiry {
            any_before: before(options.expiry()),
            consumed_before: before(options.consumed_expiry()),
            dedup_window_seconds: options.dedup_window_seconds,
        };
        let Some(place) =
            session.context.storage().expire(session.context.epoch, self.queue, expiry, self.place).await?
        else {
            return Ok(Step::Done);
        };
        self.place = place;
        Ok(Step::More)
    }
}

/// The age below which no message of the queue is deleted. None if none ever is.
fn shortest_retention(options: &QueueOptions) -> Option<u32> {
    [options.expiry(), options.consumed_expiry()].into_iter().flatten().min()
}
