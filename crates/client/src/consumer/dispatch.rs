//! The consumer's main loop: claim what can start soon, and give each range to a free worker.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture, OptionFuture};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::acks;
use super::downloads::Downloads;
use super::handler::Handler;
use super::heartbeat::Heartbeats;
use super::lease::{Lease, LeaseTerms};
use super::member::{Claim, Claimed, Member};
use super::pace::{Demand, Load, Pace};
use super::range::Range;
use super::summary::Summary;
use super::worker::Workers;
use crate::error::Result;

pub(super) async fn run(member: &Member, handler: Handler, stop: impl Future) -> Result<Summary> {
    let budgets = member.settings.resolve()?;
    tracing::info!(queue = member.queues.join(","), group = member.group, "consuming with {budgets}");
    let (ack_sender, ack_receiver) = mpsc::unbounded_channel();
    let sending_acks = AbortOnDropHandle::new(tokio::spawn(acks::send_all(member.client.clone(), ack_receiver)));
    let heartbeats = Heartbeats::new(member, budgets.concurrency);
    let dispatcher = Dispatcher {
        member,
        heartbeats: &heartbeats,
        workers: Arc::new(Workers::new(handler, budgets, ack_sender)),
        waiting: VecDeque::new(),
        running: JoinSet::new(),
        downloads: Downloads::default(),
        pace: Pace::default(),
        group_seen_at: None,
    };
    let outcome = tokio::select! {
        outcome = dispatcher.run(stop) => outcome,
        () = heartbeats.keep_sending() => unreachable!("heartbeats never end"),
    };
    // The workers have gone, which has closed the channel of acks.
    let _ = timeout(budgets.record_margin, async { tokio::join!(sending_acks, heartbeats.send_last()) }).await;
    outcome
}

struct Dispatcher<'a> {
    member: &'a Member,
    heartbeats: &'a Heartbeats<'a>,
    workers: Arc<Workers>,
    /// Ranges that have no worker yet, the oldest first.
    waiting: VecDeque<Range>,
    running: JoinSet<Ended>,
    downloads: Downloads,
    pace: Pace,
    group_seen_at: Option<Instant>,
}

/// A range that a worker has finished with.
struct Ended {
    /// The index of its queue among the member's.
    queue: usize,
    took: Duration,
}

impl Dispatcher<'_> {
    /// Once it is stopped, running handlers finish and all other messages are handed back.
    async fn run(mut self, stop: impl Future) -> Result<Summary> {
        let outcome = self.dispatch_until(stop).await;
        self.workers.stopping.cancel();
        self.hand_back_waiting();
        while let Some(Ok(ended)) = self.running.join_next().await {
            self.note_ended(&ended);
        }
        outcome.map(|()| self.workers.tally.summary())
    }

    async fn dispatch_until(&mut self, stop: impl Future) -> Result<()> {
        let budgets = self.workers.budgets;
        let mut stop = pin!(stop);
        // The claim in flight, if there is one. It outlasts the turns of the loop.
        let mut claim = pin!(Fuse::terminated());
        let mut allowed_workers = self.heartbeats.allowed_workers();
        loop {
            let allowed = *allowed_workers.borrow_and_update() as usize;
            self.start_waiting(allowed);
            if allowed == 0 {
                claim.set(Fuse::terminated());
                self.hand_back_waiting();
            } else if let Some(demand) = self.demand(allowed).filter(|_| claim.is_terminated()) {
                claim.set(self.member.claim(&budgets, self.next_claim(demand)).fuse());
            }

            let oldest_must_go =
                OptionFuture::from(self.waiting.front().map(|range| sleep_until(self.wait_ends(range))));
            tokio::select! {
                biased;
                _ = &mut stop => return Ok(()),
                claimed = &mut claim => self.enqueue(claimed?),
                Some(Ok(ended)) = self.running.join_next() => self.note_ended(&ended),
                () = self.workers.room_made.notified() => {}
                _ = allowed_workers.changed() => {}
                Some(()) = oldest_must_go => {}
            }
        }
    }

    fn demand(&self, allowed: usize) -> Option<Demand> {
        let demand = self.pace.demand(Load { allowed, running: self.running.len(), waiting: self.waiting.len() })?;
        (demand.may_wait || self.workers.has_room_for_a_claim()).then_some(demand)
    }

    fn next_claim(&self, demand: Demand) -> Claim {
        let terms = LeaseTerms::new(&self.workers.budgets, self.downloads.slowest_recent(Instant::now()));
        Claim { demand, batch_size: self.workers.batch_size(), terms, group_seen_at: self.group_seen_at }
    }

    fn enqueue(&mut self, claimed: Claimed) {
        let Claimed { terms, granted_at, .. } = claimed;
        self.group_seen_at = Some(claimed.group_seen_at);
        self.pace.note_claimed(claimed.is_full);
        self.pace.round_trip = self.heartbeats.round_trip();
        let Some(first) = claimed.messages.first() else { return };
        let now = Instant::now();
        self.downloads.note(granted_at, now);
        if now >= granted_at + terms.safe_length() {
            return tracing::warn!("a lease ran out before its messages had arrived, so the next ones will be longer");
        }
        self.workers.count_queued(claimed.messages.len());
        let lease = Lease::hold(&self.member.client, first.lease_id.clone(), terms, granted_at);
        self.waiting.extend(Range::split(claimed, &lease, self.workers.batch_size()));
    }

    /// Starts as many ranges as are allowed, and hands back those of the others that have waited too long.
    fn start_waiting(&mut self, allowed: usize) {
        while let Some(Ok(ended)) = self.running.try_join_next() {
            self.note_ended(&ended);
        }
        while self.running.len() < allowed
            && let Some(range) = self.waiting.pop_front()
        {
            self.start(range);
        }
        while self.waiting.front().is_some_and(|range| self.wait_ends(range) <= Instant::now())
            && let Some(range) = self.waiting.pop_front()
        {
            self.pace.note_stuck();
            self.workers.hand_back(range);
        }
    }

    fn start(&mut self, range: Range) {
        let queue = self.member.queues.iter().position(|name| name == range.queue()).unwrap_or_default();
        self.heartbeats.count_started(queue);
        let workers = self.workers.clone();
        // Until its ack has landed, an ordered partition has nothing to give, and a lower priority would be served.
        let released = (range.is_ordered && self.member.queues.len() > 1).then(|| range.partition.released.clone());
        self.running.spawn(async move {
            let began = Instant::now();
            workers.run(range).await;
            if let Some(released) = released {
                workers.stopping.run_until_cancelled(released.cancelled()).await;
            }
            Ended { queue, took: began.elapsed() }
        });
    }

    fn note_ended(&mut self, ended: &Ended) {
        self.heartbeats.count_ended(ended.queue);
        self.pace.note_ended(ended.took);
    }

    fn wait_ends(&self, range: &Range) -> Instant {
        range.start_by.min(range.arrived_at + self.pace.patience())
    }

    fn hand_back_waiting(&mut self) {
        for range in self.waiting.drain(..) {
            self.workers.hand_back(range);
        }
    }
}
