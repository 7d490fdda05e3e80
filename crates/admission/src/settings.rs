use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// The largest burst, and the largest cost that can ever be admitted.
    pub max_tokens: u64,
    pub refill_per_second: f64,
    /// Requests that may wait for tokens. At 0 they are refused at once.
    pub ring_capacity: usize,
    /// How long one may wait.
    pub max_wait: Duration,
    /// The share of failures and spills, over ten seconds, that opens the breaker.
    pub failure_threshold: f64,
    /// How long it then stays open.
    pub recovery_timeout: Duration,
    /// Successes needed to close it again.
    pub half_open_probes: u16,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_tokens: 100,
            refill_per_second: 50.0,
            ring_capacity: 200,
            max_wait: Duration::from_secs(5),
            failure_threshold: 0.5,
            recovery_timeout: Duration::from_secs(30),
            half_open_probes: 10,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{setting} must be {expected}")]
pub struct InvalidSetting {
    pub setting: &'static str,
    pub expected: &'static str,
}

impl Settings {
    pub fn check(&self) -> Result<(), InvalidSetting> {
        let rules = [
            ((1..=1_000_000_000).contains(&self.max_tokens), "max_tokens", "from 1 to a billion"),
            ((0.001..=1e9).contains(&self.refill_per_second), "refill_per_second", "from 0.001 to a billion"),
            (self.max_tokens as f64 / self.refill_per_second < 1e9, "max_tokens", "less than 30 years of refill"),
            (self.ring_capacity <= 1 << 20, "ring_capacity", "at most 1048576"),
            (
                self.failure_threshold > 0.0 && self.failure_threshold <= 1.0,
                "failure_threshold",
                "above 0 and at most 1",
            ),
            (self.recovery_timeout <= Duration::from_secs(86_400), "recovery_timeout", "at most a day"),
            (self.half_open_probes > 0, "half_open_probes", "at least 1"),
        ];
        match rules.into_iter().find(|(holds, ..)| !holds) {
            Some((_, setting, expected)) => Err(InvalidSetting { setting, expected }),
            None => Ok(()),
        }
    }
}
