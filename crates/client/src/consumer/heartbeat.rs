//! Tells the broker how many workers this process has and how busy they are, and learns how many it should have.

use std::time::Duration;

use freshq_protocol::Heartbeat;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Consumer;

const EVERY: Duration = Duration::from_millis(500);

pub(super) struct Pulse {
    id: u64,
    /// Ranges that may run at once.
    pub(super) workers: watch::Sender<u32>,
    load: Mutex<Load>,
}

struct Load {
    running: u32,
    since: Instant,
    busy_seconds: f64,
}

impl Pulse {
    pub(super) fn new(workers: u32) -> Self {
        let load = Load { running: 0, since: Instant::now(), busy_seconds: 0.0 };
        Self { id: fastrand::u64(..1 << 53), workers: watch::Sender::new(workers), load: Mutex::new(load) }
    }

    pub(super) fn set_running(&self, running: u32) {
        self.load.lock().set(running);
    }

    pub(super) async fn keep_beating(&self, consumer: &Consumer) {
        loop {
            if let Some(share) = self.beat(consumer, false).await.filter(|_| consumer.autoscale) {
                let workers = share.min(consumer.settings.concurrency.unwrap_or(u32::MAX));
                if workers != *self.workers.borrow() {
                    tracing::info!(workers, "following the promise");
                    self.workers.send_replace(workers);
                }
            }
            sleep(EVERY).await;
        }
    }

    /// Returns this process's share, if the broker answers and the group has a promise.
    pub(super) async fn beat(&self, consumer: &Consumer, leaving: bool) -> Option<u32> {
        let (running, busy_seconds) = {
            let load = &mut *self.load.lock();
            load.set(load.running);
            (load.running, std::mem::take(&mut load.busy_seconds))
        };
        let workers = running.max(*self.workers.borrow());
        let beat = Heartbeat { consumer: self.id, workers, busy_seconds, autoscale: consumer.autoscale, leaving };
        consumer.client.heartbeat(&consumer.queue, &consumer.group, &beat).await.ok()?.workers
    }
}

impl Load {
    fn set(&mut self, running: u32) {
        let last = std::mem::replace(&mut self.since, Instant::now());
        self.busy_seconds += f64::from(self.running) * (self.since - last).as_secs_f64();
        self.running = running;
    }
}
