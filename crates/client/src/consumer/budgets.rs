//! A consumer's settings, and the budgets that follow from them.

use std::fmt;
use std::time::Duration;

use freshq_protocol::limits;

use crate::{Error, Result};

/// What is left out has its default. `docs/consumers.md` explains each.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// Messages in one claim: 4.
    pub batch_limit: Option<usize>,
    /// Messages claimed and not yet started: the batch limit.
    pub queue_size: Option<usize>,
    /// Partitions worked on at once: 1. With autoscaling it is the most, and has no default.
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
        let (batch_limit, timeout) = (self.batch_limit.unwrap_or(4), self.timeout.unwrap_or(Duration::from_secs(30)));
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
        let Budgets { queue_size, timeout_ceiling: ceiling, .. } = budgets;
        Err(Error::Invalid(if !(1..=limits::BATCH).contains(&batch_limit) {
            format!("the batch limit must be from 1 to {}", limits::BATCH)
        } else if queue_size < batch_limit {
            format!(
                "the queue size, {queue_size}, is below the batch limit, {batch_limit}: raise the one or lower the other"
            )
        } else if budgets.concurrency == 0 {
            "the concurrency must be at least 1".to_owned()
        } else if timeout.is_zero() || budgets.poll.is_zero() || budgets.queue_margin.is_zero() {
            "the timeout, the poll and the queue margin must be above 0".to_owned()
        } else if timeout > ceiling {
            format!("the timeout, {timeout:?}, is above the timeout ceiling, {ceiling:?}")
        } else if budgets.lease().max(budgets.poll).as_secs() >= limits::LEASE_SECONDS.into() {
            "the lease budget and the poll must be below 7 days".to_owned()
        } else {
            return Ok(budgets);
        }))
    }
}

impl Budgets {
    /// The longest that stopping takes, whatever is queued.
    pub fn shutdown(&self) -> Duration {
        self.timeout_ceiling.saturating_add(self.grace).saturating_add(self.record_margin)
    }

    /// The longest that a claimed message is held.
    pub fn lease(&self) -> Duration {
        self.shutdown().saturating_add(self.queue_margin)
    }

    /// How long after its claim a message can start, and still end within the lease budget.
    pub(super) fn waiting_room(&self) -> Duration {
        self.lease() - (self.timeout + self.grace + self.record_margin)
    }
}

impl fmt::Display for Budgets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            batch_limit,
            queue_size,
            concurrency,
            poll,
            timeout,
            timeout_ceiling,
            grace,
            record_margin,
            queue_margin,
            ..
        } = self;
        let (lease, shutdown, renewal) = (self.lease(), self.shutdown(), if self.renewal { "on" } else { "off" });
        write!(
            f,
            "batch limit {batch_limit}, queue size {queue_size}, concurrency {concurrency}, poll {poll:?}, timeout {timeout:?}, \
             ceiling {timeout_ceiling:?}, grace {grace:?}, record margin {record_margin:?}, queue margin {queue_margin:?}, \
             renewal {renewal}, lease budget {lease:?}, shutdown budget {shutdown:?}"
        )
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
    fn a_longer_timeout_adds_no_waiting_room() {
        let long = Settings { timeout: Some(Duration::from_secs(600)), ..Settings::default() };
        assert_eq!(long.resolve().unwrap().waiting_room(), Duration::from_secs(15));
    }

    #[test]
    fn a_small_queue_needs_a_fitting_batch_limit() {
        let small = Settings { queue_size: Some(2), ..Settings::default() };
        let error = small.resolve().unwrap_err().to_string();
        assert!(error.contains("queue size, 2") && error.contains("batch limit, 4"));
        assert_eq!(Settings { batch_limit: Some(2), ..small }.resolve().unwrap().queue_size, 2);
    }
}
