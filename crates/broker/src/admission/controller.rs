use std::time::Duration;

use freshq_admission::{Admission, Settings, Stats};
use uuid::Uuid;

/// How long a breaker stays open after the database has failed.
const RECOVERY: Duration = Duration::from_millis(200);

/// One controller at one moment, for the metrics and the dashboard.
pub(crate) struct ControllerStats {
    pub(crate) kind: &'static str,
    pub(crate) tenant: Option<Uuid>,
    /// Empty if it is not about one queue.
    pub(crate) queue: String,
    pub(crate) stats: Stats,
}

pub(super) fn stats_of(admission: &Admission) -> Stats {
    admission.controller().stats(admission.now())
}

/// A controller that limits no rate and lets nobody wait.
pub(super) fn unlimited() -> Admission {
    let settings = Settings {
        max_tokens: 1_000_000_000,
        refill_per_second: 1e9,
        ring_capacity: 0,
        recovery_timeout: RECOVERY,
        half_open_probes: 1,
        ..Settings::default()
    };
    Admission::new(settings).expect("these settings are in range")
}
