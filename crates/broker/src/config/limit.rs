//! An entry of `[[limits]]`.

use std::time::Duration;

use freshq_admission::Settings;
use serde::Deserialize;
use uuid::Uuid;

/// A rate limit on pushed messages.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limit {
    /// Left out, each tenant has this limit to itself.
    pub(crate) tenant: Option<Uuid>,
    /// Left out, the tenant's queues share the limit. With `*`, each has it to itself.
    pub(crate) queue: Option<String>,
    /// Whether all brokers share it. Otherwise each has it to itself.
    #[serde(default)]
    pub(crate) shared: bool,
    refill_per_second: f64,
    max_tokens: Option<u64>,
    ring_capacity: Option<usize>,
    #[serde(default, with = "humantime_serde")]
    max_wait: Option<Duration>,
    failure_threshold: Option<f64>,
    #[serde(default, with = "humantime_serde")]
    recovery_timeout: Option<Duration>,
    half_open_probes: Option<u16>,
}

impl Limit {
    pub(crate) fn settings(&self) -> Settings {
        let library = Settings::default();
        Settings {
            refill_per_second: self.refill_per_second,
            max_tokens: self.max_tokens.unwrap_or(((2.0 * self.refill_per_second) as u64).clamp(1, 1_000_000_000)),
            ring_capacity: self.ring_capacity.unwrap_or(library.ring_capacity),
            max_wait: self.max_wait.unwrap_or(Duration::from_secs(1)),
            failure_threshold: self.failure_threshold.unwrap_or(library.failure_threshold),
            // A breaker that stayed open for long would leave healthy workers idle.
            recovery_timeout: self.recovery_timeout.unwrap_or(Duration::from_millis(500)),
            half_open_probes: self.half_open_probes.unwrap_or(library.half_open_probes),
        }
    }
}
