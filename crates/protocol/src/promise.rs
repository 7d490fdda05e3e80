use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// "This group is never more than `max_lag_seconds` behind."
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", try_from = "PromiseRequest")]
pub struct Promise {
    pub max_lag_seconds: f64,
    pub min_workers: u32,
    pub max_workers: u32,
    /// How long a new worker takes to start working.
    pub startup_seconds: f64,
    /// Refuse pushes that could not be served in time.
    pub backpressure: bool,
}

/// A promise as a user gives it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PromiseRequest {
    pub max_lag_seconds: f64,
    /// 1 by default.
    pub min_workers: Option<u32>,
    /// 64 by default.
    pub max_workers: Option<u32>,
    /// 0 by default.
    pub startup_seconds: Option<f64>,
    pub backpressure: Option<bool>,
}

impl TryFrom<PromiseRequest> for Promise {
    type Error = String;

    fn try_from(request: PromiseRequest) -> Result<Self, String> {
        const MONTH: f64 = 30.0 * 86_400.0;
        let min_workers = request.min_workers.unwrap_or(1);
        let max_workers = request.max_workers.unwrap_or(min_workers.max(64));
        let startup_seconds = request.startup_seconds.unwrap_or(0.0);
        Err(if !(0.001..=MONTH).contains(&request.max_lag_seconds) {
            "maxLagSeconds: must be from a millisecond to 30 days".to_owned()
        } else if !(0.0..=3600.0).contains(&startup_seconds) {
            "startupSeconds: must be from 0 to 3600".to_owned()
        } else if !(1..=100_000).contains(&max_workers) {
            "maxWorkers: must be from 1 to 100000".to_owned()
        } else if min_workers > max_workers {
            format!("minWorkers: {min_workers} is above maxWorkers, {max_workers}")
        } else {
            let max_lag_seconds = request.max_lag_seconds;
            let backpressure = request.backpressure.unwrap_or(false);
            return Ok(Self { max_lag_seconds, min_workers, max_workers, startup_seconds, backpressure });
        })
    }
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Kept,
    AtRisk,
    Broken,
    Stalled,
}

impl State {
    pub const ALL: [Self; 4] = [Self::Kept, Self::AtRisk, Self::Broken, Self::Stalled];
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["kept", "at_risk", "broken", "stalled"][*self as usize])
    }
}

/// How far behind a group is. Rates are per second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    /// Messages that are due and not yet completed.
    pub depth: u64,
    /// How long the oldest of them has waited.
    pub oldest_seconds: f64,
    /// The wait that a new message faces: depth over throughput, or the oldest's wait while nothing completes.
    pub lag_seconds: f64,
    pub arrival_rate: f64,
    pub throughput: f64,
    pub workers: u32,
}

/// What a promise makes of a group's figures.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub state: State,
    pub reason: String,
    pub desired_workers: u32,
    /// Of the messages completed in about the last minute, the share that kept the promise.
    pub on_time_share: f64,
}

/// A group's figures, with its promise and the verdict if it has one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GroupStatus {
    pub queue: String,
    pub group: String,
    #[serde(flatten)]
    pub figures: Figures,
    #[serde(flatten)]
    pub promise: Option<Promise>,
    #[serde(flatten)]
    pub verdict: Option<Verdict>,
}

/// What a consumer process tells about itself, twice a second.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Heartbeat {
    /// Names the process.
    pub consumer: u64,
    /// Handlers that it can run at once.
    pub workers: u32,
    /// Time spent in handlers since the last heartbeat.
    pub busy_seconds: f64,
    /// Whether it follows `desiredWorkers`.
    #[serde(default)]
    pub autoscale: bool,
    #[serde(default)]
    pub leaving: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HeartbeatReply {
    /// This process's share of the desired workers; null if the group has no promise.
    pub workers: Option<u32>,
}

/// What a program that starts and stops consumers tells about itself, twice a second. The consumers are measured apart.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ScalerHeartbeat {
    /// Names the process.
    pub scaler: u64,
    #[serde(default)]
    pub leaving: bool,
}

impl ScalerHeartbeat {
    pub fn new(scaler: u64, leaving: bool) -> Self {
        Self { scaler, leaving }
    }
}
