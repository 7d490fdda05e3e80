//! The `[upkeep]` table: how often the background work runs, and how long its results are kept.

use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;

use super::period::check_period;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct UpkeepConfig {
    #[serde(with = "humantime_serde")]
    pub(crate) retention_every: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) statistics_every: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) history_every: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) history_kept: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) dedup_purge_every: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) idle_partitions_every: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) idle_partitions_kept: Duration,
    /// The `rates` and `sizes` lines.
    #[serde(with = "humantime_serde")]
    pub(crate) log_every: Duration,
}

impl Default for UpkeepConfig {
    fn default() -> Self {
        Self {
            retention_every: Duration::from_secs(5),
            statistics_every: Duration::from_secs(10),
            history_every: Duration::from_secs(60),
            history_kept: Duration::from_hours(7 * 24),
            dedup_purge_every: Duration::from_secs(10),
            idle_partitions_every: Duration::from_secs(60),
            idle_partitions_kept: Duration::from_hours(30 * 24),
            log_every: Duration::from_secs(10),
        }
    }
}

impl UpkeepConfig {
    pub(super) fn check(&self) -> Result<()> {
        check_period("upkeep.retention_every", self.retention_every)?;
        check_period("upkeep.statistics_every", self.statistics_every)?;
        check_period("upkeep.history_every", self.history_every)?;
        check_period("upkeep.history_kept", self.history_kept)?;
        check_period("upkeep.dedup_purge_every", self.dedup_purge_every)?;
        check_period("upkeep.idle_partitions_every", self.idle_partitions_every)?;
        check_period("upkeep.idle_partitions_kept", self.idle_partitions_kept)?;
        check_period("upkeep.log_every", self.log_every)
    }
}
