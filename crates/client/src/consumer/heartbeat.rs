//! Tells the broker how many workers this process has and how busy they are, and learns how many it should have.

use std::time::Duration;

use freshq_protocol::Heartbeat;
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
    /// How many ranges may run at once.
    allowed_workers: watch::Sender<u32>,
    busy_time: Mutex<BusyTime>,
}

impl<'a> Heartbeats<'a> {
    pub(super) fn new(member: &'a Member, workers: u32) -> Self {
        Self {
            member,
            consumer_id: fastrand::u64(..EXACT_IN_JSON),
            allowed_workers: watch::Sender::new(workers),
            busy_time: Mutex::new(BusyTime { running: 0, counted_until: Instant::now(), seconds: 0.0 }),
        }
    }

    pub(super) fn allowed_workers(&self) -> watch::Receiver<u32> {
        self.allowed_workers.subscribe()
    }

    pub(super) fn set_running(&self, running: u32) {
        let mut busy_time = self.busy_time.lock();
        busy_time.count_until(Instant::now());
        busy_time.running = running;
    }

    /// It never returns.
    pub(super) async fn keep_sending(&self) {
        loop {
            let share = self.send(self.next_heartbeat()).await;
            if self.member.autoscale
                && let Some(share) = share
            {
                self.follow(share);
            }
            sleep(EVERY).await;
        }
    }

    /// Lets the broker give this process's share to the others at once.
    pub(super) async fn send_last(&self) {
        self.send(Heartbeat { leaving: true, ..self.next_heartbeat() }).await;
    }

    fn follow(&self, share: u32) {
        let workers = self.member.settings.concurrency.map_or(share, |most| share.min(most));
        if workers != *self.allowed_workers.borrow() {
            tracing::info!(workers, "following the promise");
            self.allowed_workers.send_replace(workers);
        }
    }

    fn next_heartbeat(&self) -> Heartbeat {
        let mut busy_time = self.busy_time.lock();
        busy_time.count_until(Instant::now());
        Heartbeat {
            consumer: self.consumer_id,
            // After the share has shrunk, the ranges that are running still finish.
            workers: busy_time.running.max(*self.allowed_workers.borrow()),
            busy_seconds: std::mem::take(&mut busy_time.seconds),
            autoscale: self.member.autoscale,
            leaving: false,
        }
    }

    /// Returns this process's share of the workers, if the broker answers and the group has a promise.
    async fn send(&self, heartbeat: Heartbeat) -> Option<u32> {
        let Member { client, queue, group, .. } = self.member;
        client.heartbeat(queue, group, &heartbeat).await.ok()?.workers
    }
}

/// The time that all workers together have been running since the last heartbeat.
struct BusyTime {
    running: u32,
    counted_until: Instant,
    seconds: f64,
}

impl BusyTime {
    fn count_until(&mut self, now: Instant) {
        self.seconds += f64::from(self.running) * (now - self.counted_until).as_secs_f64();
        self.counted_until = now;
    }
}
