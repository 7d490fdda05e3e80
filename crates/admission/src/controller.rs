use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use crate::breaker::{Breaker, BreakerState, Era};
use crate::ring::Ring;
use crate::{AtomicU64, Bucket, InvalidSetting, Settings};

/// Bucket, ring and breaker behind one call.
#[derive(Debug)]
pub struct Controller {
    bucket: Bucket,
    ring: Ring,
    breaker: Breaker,
    max_wait: Duration,
    admitted: AtomicU64,
    rejected: AtomicU64,
    spilled: AtomicU64,
    expired: AtomicU64,
    cancelled: AtomicU64,
    waiting: AtomicU64,
}

#[derive(Debug)]
#[must_use]
pub enum Decision<'a> {
    Admitted(Permit<'a>),
    /// Not an acceptance: the ticket may still be evicted.
    Waiting(Ticket<'a>),
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the rate limit is used up")]
    RateLimited { retry_after: Duration },
    #[error("too many requests are waiting for the rate limit")]
    Evicted { retry_after: Duration },
    #[error("the request waited too long for the rate limit")]
    Expired { retry_after: Duration },
    #[error("the circuit breaker is open")]
    BreakerOpen { retry_after: Duration },
    #[error("the request is larger than the largest burst allowed, {max_tokens}")]
    TooLarge { max_tokens: u64 },
}

impl Refusal {
    /// None if trying again cannot help.
    pub fn retry_after(&self) -> Option<Duration> {
        match *self {
            Self::RateLimited { retry_after }
            | Self::Evicted { retry_after }
            | Self::Expired { retry_after }
            | Self::BreakerOpen { retry_after } => Some(retry_after),
            Self::TooLarge { .. } => None,
        }
    }
}

/// Every request offered is in exactly one of the six counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stats {
    pub admitted: u64,
    pub rejected: u64,
    pub spilled: u64,
    pub expired: u64,
    pub cancelled: u64,
    pub waiting: u64,
    pub tokens: f64,
    /// The share of the ring that is in use.
    pub occupancy: f64,
    pub breaker: BreakerState,
}

impl Controller {
    pub fn new(settings: Settings) -> Result<Self, InvalidSetting> {
        settings.check()?;
        let [admitted, rejected, spilled, expired, cancelled, waiting] = [0; 6].map(AtomicU64::new);
        let bucket = Bucket::new(settings.max_tokens, settings.refill_per_second);
        let ring = Ring::new(settings.ring_capacity);
        let breaker = Breaker::new(settings);
        let max_wait = settings.max_wait;
        Ok(Self { bucket, ring, breaker, max_wait, admitted, rejected, spilled, expired, cancelled, waiting })
    }

    /// Checks the breaker, takes tokens if nobody is waiting, and else joins the ring.
    #[inline]
    pub fn try_admit(&self, cost: u64, now: Duration) -> Decision<'_> {
        let max_tokens = self.bucket.max_tokens();
        if cost > max_tokens {
            return self.reject(Refusal::TooLarge { max_tokens });
        }
        let permit = match self.breaker.enter(now) {
            Ok(era) => Permit { controller: self, era },
            Err(retry_after) => return self.reject(Refusal::BreakerOpen { retry_after }),
        };
        if self.ring.front().is_none() {
            match self.bucket.try_take(cost, now) {
                Ok(()) => return self.admit(permit),
                Err(refusal) if self.ring.capacity() == 0 => return self.reject(refusal),
                Err(_) => {}
            }
        }
        self.waiting.fetch_add(1, Relaxed);
        let (number, evicted) = self.ring.join();
        if evicted {
            self.count_resolved(&self.spilled);
            self.breaker.record_spill(now);
        }
        let deadline = now.saturating_add(self.max_wait);
        Decision::Waiting(Ticket { place: Place { controller: self, number }, permit, cost, deadline, due: now })
    }

    fn admit<'a>(&self, permit: Permit<'a>) -> Decision<'a> {
        self.admitted.fetch_add(1, Relaxed);
        Decision::Admitted(permit)
    }

    fn reject(&self, refusal: Refusal) -> Decision<'static> {
        self.rejected.fetch_add(1, Relaxed);
        Decision::Refused(refusal)
    }

    fn count_resolved(&self, outcome: &AtomicU64) {
        self.waiting.fetch_sub(1, Relaxed);
        outcome.fetch_add(1, Relaxed);
    }

    /// For changing the rate while the controller runs.
    pub fn bucket(&self) -> &Bucket {
        &self.bucket
    }

    /// Opens the breaker now, for a caller that knows of an outage.
    pub fn trip(&self, now: Duration) {
        self.breaker.trip(now);
    }

    /// Only reads, so it never holds up an admission.
    pub fn stats(&self, now: Duration) -> Stats {
        let waiting = self.waiting.load(Relaxed);
        Stats {
            admitted: self.admitted.load(Relaxed),
            rejected: self.rejected.load(Relaxed),
            spilled: self.spilled.load(Relaxed),
            expired: self.expired.load(Relaxed),
            cancelled: self.cancelled.load(Relaxed),
            waiting,
            tokens: self.bucket.available(now),
            occupancy: (waiting as f64 / self.ring.capacity().max(1) as f64).min(1.0),
            breaker: self.breaker.state(now),
        }
    }
}

/// Leave to go ahead. Dropping it records nothing, which suits a client's own error.
#[derive(Debug)]
pub struct Permit<'a> {
    controller: &'a Controller,
    era: Era,
}

impl Permit<'_> {
    pub fn success(self, now: Duration) {
        self.record(false, now);
    }

    pub fn failure(self, now: Duration) {
        self.record(true, now);
    }

    fn record(self, failed: bool, now: Duration) {
        let permit = ManuallyDrop::new(self);
        permit.controller.breaker.record(permit.era, failed, now);
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.controller.breaker.leave(self.era);
    }
}

/// A place in the ring. Its holder must [`poll`](Self::poll) or drop it: those behind wait for it.
#[derive(Debug)]
pub struct Ticket<'a> {
    place: Place<'a>,
    permit: Permit<'a>,
    cost: u64,
    deadline: Duration,
    due: Duration,
}

impl<'a> Ticket<'a> {
    /// Takes the tokens if it is this ticket's turn and they are there.
    pub fn poll(mut self, now: Duration) -> Decision<'a> {
        let Place { controller, number } = self.place;
        let retry_after = controller.bucket.time_to_refill(self.cost * controller.waiting.load(Relaxed).max(1));
        let evicted = Decision::Refused(Refusal::Evicted { retry_after });
        if !controller.ring.is_waiting(number) {
            return evicted;
        }
        self.due = self.deadline;
        if controller.ring.front() == Some(number) {
            match controller.bucket.try_take(self.cost, now) {
                Ok(()) if self.place.leave(&controller.admitted) => return Decision::Admitted(self.permit),
                Err(Refusal::RateLimited { retry_after }) => self.due = self.due.min(now + retry_after),
                Err(refusal) if self.place.leave(&controller.rejected) => return Decision::Refused(refusal),
                _ => return evicted,
            }
        }
        match now >= self.deadline {
            false => Decision::Waiting(self),
            true if self.place.leave(&controller.expired) => Decision::Refused(Refusal::Expired { retry_after }),
            true => evicted,
        }
    }

    /// When to poll again, unless woken sooner.
    pub fn due(&self) -> Duration {
        self.due
    }

    /// Wakes `waker` when the ticket comes to the front or is evicted.
    pub(crate) fn wake_on_turn(&self, waker: &Waker) {
        self.place.controller.ring.wake_on_turn(self.place.number, waker);
    }
}

#[derive(Debug)]
struct Place<'a> {
    controller: &'a Controller,
    number: u64,
}

impl Place<'_> {
    fn leave(&self, outcome: &AtomicU64) -> bool {
        let left = self.controller.ring.leave(self.number);
        if left {
            self.controller.count_resolved(outcome);
        }
        left
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.leave(&self.controller.cancelled);
    }
}
