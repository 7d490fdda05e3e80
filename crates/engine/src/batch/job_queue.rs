//! Which of the waiting jobs go into the next statement, and when that may start.

use std::collections::VecDeque;
use std::time::Duration;

use freshq_admission::Vegas;
use tokio::time::Instant;

use crate::model::{CursorKey, GroupId, IdSet, PartitionId, RangeId};

/// Weights are in bytes of messages. Finding or changing one row costs the storage about as much as this many.
pub(crate) const ROW_WEIGHT: usize = 1000;
/// What a statement costs before it does any work.
const STATEMENT_WEIGHT: usize = 100 * ROW_WEIGHT;
/// A statement starts beside another only if this much waits. Found on two cores, where both less and more cost
/// throughput.
const WORTH_A_STATEMENT: usize = 60 * ROW_WEIGHT;
/// Once a job has waited this long, the statements in flight are probably waiting for a slow disk. Then one more may
/// start, and for less, since it can share their flush.
const OVERDUE_AFTER: Duration = Duration::from_micros(1500);
const WORTH_A_STATEMENT_WHEN_OVERDUE: usize = 20 * ROW_WEIGHT;
/// A job that has waited this long waits for no others, so that a busy broker does not use up short leases.
const GATHER_WITHIN: Duration = Duration::from_millis(10);

/// A row that many jobs need, and that a statement keeps locked until it has committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lock {
    /// Taken to append to a partition.
    Head(PartitionId),
    /// Taken to create a cursor of a group.
    Group(GroupId),
    /// Taken to hand out the next messages of an unordered partition.
    Cursor(CursorKey),
    /// Taken to change an open range.
    Range(RangeId),
}

pub(crate) trait Job: Send + Sync + 'static {
    fn weight(&self) -> usize;

    /// Two statements that need the same lock are not in flight together. One would only wait for the other, and
    /// behind a slow commit it would give up, as if a stranger held the row.
    fn locks(&self) -> impl Iterator<Item = Lock> {
        std::iter::empty()
    }

    /// An urgent job goes before the others.
    fn is_urgent(&self) -> bool {
        false
    }

    /// A job that holds a request's messages must not outlive that request in the queue, since the memory that was
    /// reserved for them has been given back.
    fn ends_with_its_request(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// A statement takes no more jobs once it weighs this much.
    pub(crate) weight: usize,
    pub(crate) statements: usize,
}

impl Limits {
    pub(crate) const SHARED: Self = Self { weight: 4 << 20, statements: 4 };
    /// For jobs so large that they would hold up any that shared their statement.
    pub(crate) const EACH_ALONE: Self = Self { weight: 1, statements: 2 };
    pub(crate) const ONE_AT_A_TIME: Self = Self { weight: usize::MAX, statements: 1 };

    /// Urgent jobs stop at half of a statement, so that the others are not starved.
    fn urgent_weight(self) -> usize {
        self.weight.div_ceil(2)
    }
}

/// A job and its reply channel.
struct Waiting<J, R> {
    job: J,
    reply_to: R,
    weight: usize,
    since: Instant,
}

/// The jobs of one statement.
pub(super) struct Batch<J, R> {
    pub(super) jobs: Vec<J>,
    pub(super) reply_to: Vec<R>,
    weight: usize,
}

pub(super) struct JobQueue<J, R> {
    limits: Limits,
    urgent: VecDeque<Waiting<J, R>>,
    ordinary: VecDeque<Waiting<J, R>>,
    waiting_weight: usize,
    locks_in_flight: IdSet<Lock>,
    /// Each sender has at most one statement in flight.
    senders: usize,
    limiter: Vegas,
}

impl<J: Job, R> JobQueue<J, R> {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            urgent: VecDeque::new(),
            ordinary: VecDeque::new(),
            waiting_weight: 0,
            locks_in_flight: IdSet::default(),
            senders: 0,
            limiter: Vegas::new(limits.statements - 1),
        }
    }

    /// Returns whether the caller must start a sender, which calls [`next_batch`](Self::next_batch) until it gets none.
    pub(super) fn add(&mut self, job: J, reply_to: R, now: Instant) -> bool {
        let weight = job.weight();
        let queue = if job.is_urgent() { &mut self.urgent } else { &mut self.ordinary };
        queue.push_back(Waiting { job, reply_to, weight, since: now });
        self.waiting_weight += weight;

        let needs_sender = self.may_send_beside(self.senders, now);
        self.senders += usize::from(needs_sender);
        needs_sender
    }

    pub(super) fn remove_abandoned(&mut self, is_abandoned: impl Fn(&R) -> bool) {
        for queue in [&mut self.urgent, &mut self.ordinary] {
            queue.retain(|waiting| {
                let is_removed = is_abandoned(&waiting.reply_to) && waiting.job.ends_with_its_request();
                if is_removed {
                    self.waiting_weight -= waiting.weight;
                }
                !is_removed
            });
        }
    }

    pub(super) fn next_batch(&mut self, now: Instant) -> Option<Batch<J, R>> {
        let mut batch = Batch { jobs: Vec::new(), reply_to: Vec::new(), weight: 0 };
        if self.may_send_beside(self.senders - 1, now) {
            batch.fill_from(&mut self.urgent, self.limits.urgent_weight(), &self.locks_in_flight);
            batch.fill_from(&mut self.ordinary, self.limits.weight, &self.locks_in_flight);
        }
        if batch.jobs.is_empty() {
            self.senders -= 1;
            return None;
        }
        self.waiting_weight -= batch.weight;
        self.locks_in_flight.extend(batch.jobs.iter().flat_map(Job::locks));
        Some(batch)
    }

    pub(super) fn finish(&mut self, batch: &Batch<J, R>, round_trip: Duration) {
        for lock in batch.jobs.iter().flat_map(Job::locks) {
            self.locks_in_flight.remove(&lock);
        }
        let demand = self.senders + usize::from(self.waiting_weight > 0);
        self.limiter.observe(round_trip, (STATEMENT_WEIGHT + batch.weight) as f64, demand);
    }

    /// One more than the limiter finds, so that the storage need not wait while the next statement is prepared.
    pub(super) fn statement_limit(&self) -> usize {
        (self.limiter.limit() + 1).min(self.limits.statements)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.senders == 0
    }

    pub(super) fn is_in_flight(&self, lock: Lock) -> bool {
        self.locks_in_flight.contains(&lock)
    }

    /// How long the first ordinary job has waited.
    pub(super) fn delay(&self, now: Instant) -> Duration {
        self.ordinary.front().map_or(Duration::ZERO, |first| now - first.since)
    }

    /// Whether the next statement can afford to wait for more jobs.
    pub(super) fn is_worth_gathering(&self, now: Instant) -> bool {
        let has_time = self.longest_wait(now).is_some_and(|wait| wait < GATHER_WITHIN);
        let has_room = self.waiting_weight < self.limits.urgent_weight();
        has_time && has_room
    }

    /// None if no job waits.
    fn longest_wait(&self, now: Instant) -> Option<Duration> {
        let firsts = [self.urgent.front(), self.ordinary.front()];
        firsts.into_iter().flatten().map(|first| now - first.since).max()
    }

    fn may_send_beside(&self, others: usize, now: Instant) -> bool {
        let is_overdue = self.longest_wait(now).is_some_and(|wait| wait >= OVERDUE_AFTER);
        let limit = (self.statement_limit() + usize::from(is_overdue)).min(self.limits.statements);
        let least_weight = if is_overdue { WORTH_A_STATEMENT_WHEN_OVERDUE } else { WORTH_A_STATEMENT };
        others == 0 || (others < limit && self.waiting_weight >= least_weight)
    }
}

impl<J: Job, R> Batch<J, R> {
    /// Takes jobs until it weighs `full_weight`. A job that must wait for one of its locks also keeps later jobs off
    /// its others. Otherwise a job with many locks might never find them all free.
    fn fill_from(&mut self, queue: &mut VecDeque<Waiting<J, R>>, full_weight: usize, locks_in_flight: &IdSet<Lock>) {
        let mut held_back = Vec::new();
        let mut kept_free = IdSet::default();
        while let Some(waiting) = queue.pop_front_if(|_| self.weight < full_weight) {
            let is_busy = |lock| locks_in_flight.contains(&lock) || kept_free.contains(&lock);
            // A statement that is alone need not look at its jobs' locks, of which there can be thousands.
            let is_alone = locks_in_flight.is_empty();
            if !is_alone && waiting.job.locks().any(is_busy) {
                kept_free.extend(waiting.job.locks());
                held_back.push(waiting);
            } else {
                self.add(waiting);
            }
        }
        for waiting in held_back.into_iter().rev() {
            queue.push_front(waiting);
        }
    }

    fn add(&mut self, waiting: Waiting<J, R>) {
        self.jobs.push(waiting.job);
        self.reply_to.push(waiting.reply_to);
        self.weight += waiting.weight;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Needs these locks, and is urgent if it appends to no partition.
    struct Heavy(Vec<Lock>);

    fn push(partitions: &[i64]) -> Heavy {
        Heavy(partitions.iter().map(|id| Lock::Head(PartitionId(*id))).collect())
    }

    fn first_claim(group: i32) -> Heavy {
        Heavy(vec![Lock::Group(GroupId(group))])
    }

    fn ack() -> Heavy {
        Heavy(Vec::new())
    }

    impl Job for Heavy {
        fn weight(&self) -> usize {
            WORTH_A_STATEMENT
        }

        fn locks(&self) -> impl Iterator<Item = Lock> {
            self.0.iter().copied()
        }

        fn is_urgent(&self) -> bool {
            !self.locks().any(|lock| matches!(lock, Lock::Head(_)))
        }

        fn ends_with_its_request(&self) -> bool {
            !self.is_urgent()
        }
    }

    #[test]
    fn a_partition_is_in_one_statement_at_a_time_and_keeps_its_order() {
        let mut queue = JobQueue::new(Limits::SHARED);
        let now = Instant::now();
        assert!(queue.add(push(&[1]), "first", now));
        let first = queue.next_batch(now).unwrap();

        assert!(queue.add(push(&[1, 2]), "wide", now));
        assert!(!queue.add(push(&[2]), "behind the wide one", now));
        queue.add(push(&[3]), "free", now);
        queue.add(ack(), "urgent", now);
        assert_eq!(queue.next_batch(now).unwrap().reply_to, ["urgent", "free"]);

        queue.finish(&first, Duration::from_millis(1));
        assert_eq!(queue.next_batch(now).unwrap().reply_to, ["wide", "behind the wide one"]);
        assert!(queue.next_batch(now).is_none());
    }

    #[test]
    fn the_cursors_of_a_group_are_created_by_one_statement_at_a_time() {
        let mut queue = JobQueue::new(Limits::SHARED);
        let now = Instant::now();
        queue.add(first_claim(1), "first", now);
        let first = queue.next_batch(now).unwrap();

        assert!(queue.add(first_claim(1), "second", now));
        queue.add(first_claim(2), "other group", now);
        queue.add(ack(), "ack", now);
        queue.add(push(&[1]), "push", now);
        queue.add(first_claim(1), "third", now);
        assert_eq!(queue.next_batch(now).unwrap().reply_to, ["other group", "ack", "push"]);

        queue.finish(&first, Duration::from_millis(1));
        assert_eq!(queue.next_batch(now).unwrap().reply_to, ["second", "third"]);
    }

    #[test]
    fn an_abandoned_job_leaves_the_queue_only_if_it_ends_with_its_request() {
        let mut queue = JobQueue::new(Limits::SHARED);
        let now = Instant::now();
        queue.add(push(&[1]), "abandoned push", now);
        queue.add(ack(), "abandoned ack", now);
        queue.add(push(&[2]), "push", now);
        queue.remove_abandoned(|name| name.starts_with("abandoned"));
        assert_eq!(queue.next_batch(now).unwrap().reply_to, ["abandoned ack", "push"]);
        assert_eq!(queue.waiting_weight, 0);
    }

    #[test]
    fn jobs_gather_until_they_are_old_or_fill_a_statement() {
        let now = Instant::now();
        let with_acks = |count| {
            let mut queue = JobQueue::new(Limits::SHARED);
            for _ in 0..count {
                queue.add(ack(), (), now);
            }
            queue
        };
        assert!(with_acks(1).is_worth_gathering(now));
        assert!(!with_acks(1).is_worth_gathering(now + GATHER_WITHIN));
        assert!(!with_acks(100).is_worth_gathering(now));
        assert!(!with_acks(0).is_worth_gathering(now));
    }

    #[test]
    fn one_more_statement_starts_for_jobs_that_are_overdue() {
        let mut queue = JobQueue::new(Limits::SHARED);
        let now = Instant::now();
        let mut starts_statement = |at| queue.add(ack(), (), at) && queue.next_batch(at).is_some();
        assert_eq!([now; 3].map(&mut starts_statement), [true, true, false]);
        assert_eq!([1, 2, 3].map(|steps| starts_statement(now + steps * OVERDUE_AFTER)), [true, false, false]);
    }

    #[test]
    fn large_jobs_share_no_statement() {
        let mut queue = JobQueue::new(Limits::EACH_ALONE);
        let now = Instant::now();
        for job in [ack(), ack(), push(&[1])] {
            queue.add(job, (), now);
        }
        assert_eq!(queue.next_batch(now).unwrap().jobs.len(), 1);
    }
}
