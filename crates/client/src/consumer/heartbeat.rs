//! Tells the broker how many workers this process has and how busy they are, and learns how many it should have.

use std::time::Duration;

use freshq_protocol::Heartbeat;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::member::Member;

const EVERY: Duration = Duration::from_millis(500);
/// Below this, every JSON parser keeps a number exact.
const EXACT_IN_JSON: u64 = 1 << 53;

pub(super) struct Heartbeats<'a> {
    member: &'a Member,
    consumer_id: u64,
    /// How many ranges may run at once, on all queues together.
    allowed_workers: watch::Sender<u32>,
    /// One for each of the member's queues.
    queues: Mutex<Vec<OnQueue>>,
    /// The last two. The shorter counts, so that one slow reply does not.
    round_trips: Mutex<[Duration; 2]>,
}

/// This process's part in its group on one queue.
#[derive(Clone)]
struct OnQueue {
    running: u32,
    /// The time that all workers together have been running since the last heartbeat.
    busy_seconds: f64,
    counted_until: Instant,
    /// Its share of the workers that the promise asks for, once that is known.
    share: Option<u32>,
}

impl<'a> Heartbeats<'a> {
    pub(super) fn new(member: &'a Member, workers: u32) -> Self {
        let idle = OnQueue { running: 0, busy_seconds: 0.0, counted_until: Instant::now(), share: None };
        Self {
            member,
            consumer_id: fastrand::u64(..EXACT_IN_JSON),
            allowed_workers: watch::Sender::new(workers),
            queues: Mutex::new(vec![idle; member.queues.len()]),
            round_trips: Mutex::default(),
        }
    }

    pub(super) fn allowed_workers(&self) -> watch::Receiver<u32> {
        self.allowed_workers.subscribe()
    }

    pub(super) fn round_trip(&self) -> Duration {
        let [older, newer] = *self.round_trips.lock();
        older.min(newer)
    }

    /// `queue` is an index among the member's queues.
    pub(super) fn count_started(&self, queue: usize) {
        self.queues.lock()[queue].counted().running += 1;
    }

    pub(super) fn count_ended(&self, queue: usize) {
        self.queues.lock()[queue].counted().running -= 1;
    }

    /// It never returns.
    pub(super) async fn keep_sending(&self) {
        loop {
            join_all((0..self.member.queues.len()).map(|queue| self.send(queue, self.next_heartbeat(queue)))).await;
            if self.member.autoscale {
                self.follow_shares();
            }
            sleep(EVERY).await;
        }
    }

    /// Lets the broker give this process's share to the others at once.
    pub(super) async fn send_last(&self) {
        let leave = |queue| self.send(queue, Heartbeat { leaving: true, ..self.next_heartbeat(queue) });
        join_all((0..self.member.queues.len()).map(leave)).await;
    }

    fn follow_shares(&self) {
        let Some(shares) = self.queues.lock().iter().filter_map(|queue| queue.share).reduce(u32::saturating_add) else {
            return;
        };
        let workers = self.member.settings.concurrency.map_or(shares, |most| shares.min(most));
        if workers != *self.allowed_workers.borrow() {
            tracing::info!(workers, "following the promise");
            self.allowed_workers.send_replace(workers);
        }
    }

    fn next_heartbeat(&self, queue: usize) -> Heartbeat {
        let mut queues = self.queues.lock();
        let running: u32 = queues.iter().map(|queue| queue.running).sum();
        let on_queue = queues[queue].counted();
        // After the share has shrunk, the ranges that are running still finish.
        let free = self.allowed_workers.borrow().saturating_sub(running);
        Heartbeat {
            consumer: self.consumer_id,
            workers: on_queue.running + free,
            busy_seconds: std::mem::take(&mut on_queue.busy_seconds),
            autoscale: self.member.autoscale,
            leaving: false,
        }
    }

    async fn send(&self, queue: usize, heartbeat: Heartbeat) {
        let Member { client, queues, group, .. } = self.member;
        let sent_at = Instant::now();
        let Ok(reply) = client.heartbeat(&queues[queue], group, &heartbeat).await else { return };
        self.queues.lock()[queue].share = reply.workers;
        let mut round_trips = self.round_trips.lock();
        *round_trips = [round_trips[1], sent_at.elapsed()];
    }
}

impl OnQueue {
    /// Brings the busy time up to now.
    fn counted(&mut self) -> &mut Self {
        let now = Instant::now();
        self.busy_seconds += f64::from(self.running) * (now - self.counted_until).as_secs_f64();
        self.counted_until = now;
        self
    }
}
