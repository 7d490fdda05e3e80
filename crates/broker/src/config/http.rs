//! The `[http]` table: bounds on connections and what they hold.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::period::check_period;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HttpConfig {
    pub(crate) max_connections: usize,
    pub(crate) max_parked_pops: usize,
    /// For each of the engine's purposes: pushes, replies and so on.
    pub(crate) buffer_mb: usize,
    /// For a request's head, which also ends an idle connection, for its body, and for a reply that is not being read.
    #[serde(with = "humantime_serde")]
    pub(crate) read_timeout: Duration,
}

impl Default for HttpConfig {
    fn default() -> Self {
        // Many balancers keep an idle connection for 60 s, and fail a request if the broker closes it just then.
        let read_timeout = Duration::from_secs(75);
        Self { max_connections: 20_000, max_parked_pops: 15_000, buffer_mb: 128, read_timeout }
    }
}

impl HttpConfig {
    pub(super) fn check(&self) -> Result<()> {
        ensure!((1..=1_000_000).contains(&self.max_connections), "http.max_connections must be from 1 to a million");
        ensure!(self.max_parked_pops <= 1_000_000, "http.max_parked_pops must be at most a million");
        ensure!((64..=65_536).contains(&self.buffer_mb), "http.buffer_mb must be from 64, the largest body, to 65536");
        check_period("http.read_timeout", self.read_timeout)
    }
}
