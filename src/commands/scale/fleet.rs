//! The copies of a program that are running.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::processes::{Child, Children};

/// A copy that ends sooner than this makes the next one wait, twice as long each time.
const HEALTHY_LIFETIME: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const LOOK_FOR_MEMBERS_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Fleet {
    command: Command,
    children: Arc<Children>,
    grace: Duration,
    /// Oldest first.
    copies: Vec<Instance>,
    /// Those that have been told to stop.
    draining: JoinSet<()>,
    wanted: usize,
    pause: Duration,
    paused_until: Instant,
}

struct Instance {
    child: Child,
    started_at: Instant,
}

impl Fleet {
    pub(super) fn new(command: Command, children: Arc<Children>, grace: Duration) -> Self {
        Self {
            command,
            children,
            grace,
            copies: Vec::new(),
            draining: JoinSet::new(),
            wanted: 0,
            pause: Duration::ZERO,
            paused_until: Instant::now(),
        }
    }

    /// Also replaces the copies that have exited. The newest are stopped first, since they may still be starting.
    pub(super) fn resize(&mut self, wanted: usize) {
        if std::mem::replace(&mut self.wanted, wanted) != wanted {
            tracing::info!(copies = wanted, "following the promise");
        }
        self.forget_exited();
        for surplus in self.copies.drain(wanted.min(self.copies.len())..) {
            self.draining.spawn(drain(surplus.child, self.grace));
        }
        while self.copies.len() < wanted && Instant::now() >= self.paused_until {
            match self.children.spawn(&mut self.command) {
                Ok(child) => self.copies.push(Instance { child, started_at: Instant::now() }),
                Err(error) => {
                    tracing::warn!(%error, "cannot start a copy");
                    self.pause_longer();
                }
            }
        }
    }

    /// Returns once every copy has ended.
    pub(super) async fn stop(mut self) {
        self.resize(0);
        self.draining.join_all().await;
    }

    fn forget_exited(&mut self) {
        while self.draining.try_join_next().is_some() {}
        let mut has_any_ended_early = false;
        self.copies.retain_mut(|copy| {
            let Ok(status) = copy.child.status.try_recv() else { return true };
            tracing::warn!(%status, "a copy has exited, and will be replaced");
            has_any_ended_early |= copy.started_at.elapsed() < HEALTHY_LIFETIME;
            false
        });
        if has_any_ended_early {
            self.pause_longer();
        } else if self.paused_until.elapsed() > HEALTHY_LIFETIME {
            self.pause = Duration::ZERO;
        }
    }

    fn pause_longer(&mut self) {
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.paused_until = Instant::now() + self.pause;
    }
}

/// The program alone gets the signal, so that it can stop its own children in its own way. If it just dies, as a shell
/// script does, they get the signal next. Whatever is left after the grace is killed.
async fn drain(Child { status, mut group, .. }: Child, grace: Duration) {
    group.signal_leader(Signal::TERM);
    let all_ended = async {
        let _ = status.await;
        group.signal(Signal::TERM);
        while group.has_members() {
            sleep(LOOK_FOR_MEMBERS_EVERY).await;
        }
    };
    if timeout(grace, all_ended).await.is_err() {
        tracing::warn!("a copy is killed, since it has not ended within the grace of {grace:?}");
    }
}
