use std::time::Duration;

use anyhow::{Result, ensure};

pub(super) fn check_period(name: &str, period: Duration) -> Result<()> {
    let allowed = Duration::from_millis(10)..=Duration::from_hours(10 * 366 * 24);
    ensure!(allowed.contains(&period), "{name} must be from 10 ms to 10 years");
    Ok(())
}
