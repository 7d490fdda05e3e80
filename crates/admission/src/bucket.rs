use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::{AtomicU64, Refusal, nanos};

/// A token bucket whose level is one atomic word: the time at which it will be full again.
#[derive(Debug)]
pub struct Bucket {
    full_at: AtomicU64,
    nanos_per_token: AtomicU64,
    max_tokens: AtomicU64,
}

impl Bucket {
    /// Starts full.
    pub fn new(max_tokens: u64, refill_per_second: f64) -> Self {
        let nanos_per_token = AtomicU64::new(interval(refill_per_second));
        Self { full_at: AtomicU64::new(0), nanos_per_token, max_tokens: AtomicU64::new(max_tokens) }
    }

    /// Takes `cost` tokens. A refusal writes nothing.
    #[inline]
    pub fn try_take(&self, cost: u64, now: Duration) -> Result<(), Refusal> {
        let max_tokens = self.max_tokens.load(Relaxed);
        let interval = self.nanos_per_token.load(Relaxed);
        if cost > max_tokens {
            return Err(Refusal::TooLarge { max_tokens });
        }
        let now = nanos(now);
        let latest = now.saturating_add((max_tokens - cost).saturating_mul(interval));
        let take =
            |full_at: u64| (full_at <= latest).then(|| full_at.max(now).saturating_add(cost.saturating_mul(interval)));
        match self.full_at.fetch_update(Relaxed, Relaxed, take) {
            Ok(_) => Ok(()),
            Err(full_at) => Err(Refusal::RateLimited { retry_after: Duration::from_nanos(full_at - latest) }),
        }
    }

    pub fn available(&self, now: Duration) -> f64 {
        let missing = self.full_at.load(Relaxed).saturating_sub(nanos(now)) as f64;
        (self.max_tokens.load(Relaxed) as f64 - missing / self.nanos_per_token.load(Relaxed) as f64).max(0.0)
    }

    /// Changes the size, the rate and the level, which may be a debt. A take that races with this
    /// call may be counted at either rate.
    pub fn reset(&self, max_tokens: u64, refill_per_second: f64, available: f64, now: Duration) {
        let interval = interval(refill_per_second);
        let missing = (max_tokens as f64 - available).max(0.0) * interval as f64;
        self.max_tokens.store(max_tokens, Relaxed);
        self.nanos_per_token.store(interval, Relaxed);
        self.full_at.store(nanos(now).saturating_add(missing as u64), Relaxed);
    }

    pub(crate) fn max_tokens(&self) -> u64 {
        self.max_tokens.load(Relaxed)
    }

    pub(crate) fn time_to_refill(&self, tokens: u64) -> Duration {
        Duration::from_nanos(tokens.saturating_mul(self.nanos_per_token.load(Relaxed)))
    }
}

/// Rounded up, so that the rate is never exceeded.
fn interval(per_second: f64) -> u64 {
    ((1e9 / per_second).ceil() as u64).max(1)
}
