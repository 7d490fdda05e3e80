//! The consumer's main loop: claim while there is room, and give each range to a free worker.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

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
use super::member::{Claimed, Member};
use super::range::Range;
use super::summary::Summary;
use super::worker::Workers;
use crate::error::Result;

pub(super) async fn run(member: &Member, handler: Handler, stop: impl Future) -> Result<Summary> {
    let budgets = member.settings.resolve()?;
    tracing::info!(queue = member.queue, group = member.group, "consuming with {budgets}");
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
    running: JoinSet<()>,
    downloads: Downloads,
}

impl Dispatcher<'_> {
    /// Once it is stopped, running handlers finish and all other messages are handed back.
    async fn run(mut self, stop: impl Future) -> Result<Summary> {
        let outcome = self.dispatch_until(stop).await;
        self.workers.stopping.cancel();
        self.hand_back_waiting();
        self.running.join_all().await;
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
            let wants_more = self.running.len() < allowed || self.workers.has_room_for_a_claim();
            if allowed == 0 {
                claim.set(Fuse::terminated());
                self.hand_back_waiting();
            } else if wants_more && claim.is_terminated() {
                let terms = LeaseTerms::new(&budgets, self.downloads.slowest_recent(Instant::now()));
                claim.set(self.member.claim(&budgets, terms).fuse());
            }

            let oldest_goes_stale = OptionFuture::from(self.waiting.front().map(|range| sleep_until(range.start_by)));
            tokio::select! {
                biased;
                _ = &mut stop => return Ok(()),
                claimed = &mut claim => self.enqueue(claimed?),
                Some(_) = self.running.join_next() => {}
                () = self.workers.room_made.notified() => {}
                _ = allowed_workers.changed() => {}
                Some(()) = oldest_goes_stale => {}
            }
        }
    }

    fn enqueue(&mut self, Claimed { messages, terms, granted_at }: Claimed) {
        let now = Instant::now();
        self.downloads.note(granted_at, now);
        if now >= granted_at + terms.safe_length() {
            return tracing::warn!("a lease ran out before its messages had arrived, so the next ones will be longer");
        }
        self.workers.count_queued(messages.len());
        let lease = Lease::hold(&self.member.client, messages[0].lease_id.clone(), terms, granted_at);
        self.waiting.extend(Range::split(messages, &lease, granted_at + terms.start_within));
    }

    /// Starts as many ranges as are allowed, and hands back those of the others that have waited too long.
    fn start_waiting(&mut self, allowed: usize) {
        while self.running.len() < allowed
            && let Some(range) = self.waiting.pop_front()
        {
            let workers = self.workers.clone();
            self.running.spawn(async move { workers.run(range).await });
        }
        self.heartbeats.set_running(self.running.len() as u32);
        while let Some(range) = self.waiting.pop_front_if(|range| range.is_stale()) {
            self.workers.hand_back(range);
        }
    }

    fn hand_back_waiting(&mut self) {
        for range in self.waiting.drain(..) {
            self.workers.hand_back(range);
        }
    }
}
