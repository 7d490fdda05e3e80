//! A consumer's settings, and the budgets that follow from them.

use std::fmt;
use std::time::Duration;

use freshq_protocol::limits;

use crate::error::{Error, Result};

/// What is left out has its default. `docs/consumers.md` explains each.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// The most messages in one claim: 4.
    pub batch_limit: Option<usize>,
    /// The most messages claimed and not yet started: the batch limit.
    pub queue_size: Option<usize>,
    /// Partitions, or unordered messages, worked on at once: 1. With autoscaling it is the most, and has no default.
    pub concurrency: Option<u32>,
    /// The pause after a claim has failed: 500 ms.
    pub poll: Option<Duration>,
    /// For one call of the handler: 30 s.
    pub timeout: Option<Duration>,
    /// The longest timeout that the budgets allow for: the timeout.
    pub timeout_ceiling: Option<Duration>,
    /// After the timeout, before the handler is dropped: 100 ms.
    pub grace: Option<Duration>,
    /// For recording a result: 2 s.
    pub record_margin: Option<Duration>,
    /// For waiting between claim and start: 15 s.
    pub queue_margin: Option<Duration>,
    /// Hold a short lease and renew it, in place of one for the whole budget: true.
    pub renewal: Option<bool>,
}

/// [`Settings`] with every default filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budgets {
    pub batch_limit: usize,
    pub queue_size: usize,
    pub concurrency: u32,
    pub poll: Duration,
    pub timeout: Duration,
    pub timeout_ceiling: Duration,
    pub grace: Duration,
    pub record_margin: Duration,
    pub queue_margin: Duration,
    pub renewal: bool,
}

impl Settings {
    pub fn resolve(&self) -> Result<Budgets> {
        let batch_limit = self.batch_limit.unwrap_or(4);
        let timeout = self.timeout.unwrap_or(Duration::from_secs(30));
        let budgets = Budgets {
            batch_limit,
            queue_size: self.queue_size.unwrap_or(batch_limit),
            concurrency: self.concurrency.unwrap_or(1),
            poll: self.poll.unwrap_or(Duration::from_millis(500)),
            timeout,
            timeout_ceiling: self.timeout_ceiling.unwrap_or(timeout),
            grace: self.grace.unwrap_or(Duration::from_millis(100)),
            record_margin: self.record_margin.unwrap_or(Duration::from_secs(2)),
            queue_margin: self.queue_margin.unwrap_or(Duration::from_secs(15)),
            renewal: self.renewal.unwrap_or(true),
        };
        budgets.check().map_err(Error::Invalid)?;
        Ok(budgets)
    }
}

impl Budgets {
    fn check(&self) -> Result<(), String> {
        let Self { batch_limit, queue_size, timeout, timeout_ceiling, .. } = *self;
        if !(1..=limits::BATCH).contains(&batch_limit) {
            return Err(format!("the batch limit must be from 1 to {}", limits::BATCH));
        }
        if queue_size < batch_limit {
            return Err(format!(
                "the queue size, {queue_size}, is below the batch limit, {batch_limit}: raise the one or lower the other"
            ));
        }
        if self.concurrency == 0 {
            return Err("the concurrency must be at least 1".to_owned());
        }
        if timeout.is_zero() || self.poll.is_zero() || self.queue_margin.is_zero() {
            return Err("the timeout, the poll and the queue margin must be above 0".to_owned());
        }
        if timeout > timeout_ceiling {
            return Err(format!("the timeout, {timeout:?}, is above the timeout ceiling, {timeout_ceiling:?}"));
        }
        if self.lease().max(self.poll).as_secs() >= limits::LEASE_SECONDS.into() {
            return Err("the lease budget and the poll must be below 7 days".to_owned());
        }
        Ok(())
    }

    /// The longest that stopping takes, whatever is queued.
    pub fn shutdown(&self) -> Duration {
        self.timeout_ceiling.saturating_add(self.grace).saturating_add(self.record_margin)
    }

    /// The longest that a claimed message is held.
    pub fn lease(&self) -> Duration {
        self.shutdown().saturating_add(self.queue_margin)
    }

    /// How long after its claim a message can start, and still end within the lease budget.
    pub(super) fn longest_wait_to_start(&self) -> Duration {
        self.lease() - (self.timeout + self.grace + self.record_margin)
    }
}

impl fmt::Display for Budgets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "batch limit {}, queue size {}, ", self.batch_limit, self.queue_size)?;
        write!(f, "concurrency {}, poll {:?}, ", self.concurrency, self.poll)?;
        write!(f, "timeout {:?}, ceiling {:?}, grace {:?}, ", self.timeout, self.timeout_ceiling, self.grace)?;
        write!(f, "record margin {:?}, queue margin {:?}, ", self.record_margin, self.queue_margin)?;
        write!(f, "renewal {}, ", if self.renewal { "on" } else { "off" })?;
        write!(f, "lease budget {:?}, shutdown budget {:?}", self.lease(), self.shutdown())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budgets_follow_from_the_defaults() {
        let budgets = Settings::default().resolve().unwrap();
        assert_eq!((budgets.lease().as_millis(), budgets.shutdown().as_millis()), (47_100, 32_100));
    }

    #[test]
    fn a_longer_timeout_lets_no_message_wait_longer() {
        let long = Settings { timeout: Some(Duration::from_secs(600)), ..Settings::default() };
        assert_eq!(long.resolve().unwrap().longest_wait_to_start(), Duration::from_secs(15));
    }

    #[test]
    fn a_small_queue_needs_a_fitting_batch_limit() {
        let small = Settings { queue_size: Some(2), ..Settings::default() };
        let error = small.resolve().unwrap_err().to_string();
        assert!(error.contains("queue size, 2") && error.contains("batch limit, 4"));
        assert_eq!(Settings { batch_limit: Some(2), ..small }.resolve().unwrap().queue_size, 2);
    }
}
