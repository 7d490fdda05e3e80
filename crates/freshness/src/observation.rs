use crate::errors::Errors;

/// One period in the life of a group. Counts are over that period.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub seconds: f64,
    pub depth: f64,
    pub oldest_seconds: f64,
    /// Messages that have failed or were put off, and wait for their retry.
    pub retrying: f64,
    pub arrived: f64,
    /// Arrivals that backpressure turned away.
    pub refused: f64,
    pub completed: f64,
    /// Of the completed, those that had waited longer than the promise.
    pub late: f64,
    /// Deliveries that a consumer reported as failed, or that ended as dead letters.
    pub failed: f64,
    /// Messages whose lease ran out.
    pub expired: f64,
    /// Messages that will never be completed.
    pub given_up: f64,
    /// Deliveries whose consumer asked for them again later.
    pub put_off: f64,
    pub errors: Errors,
    /// The longest wait that has ended, which `oldest_seconds` no longer shows.
    pub longest_wait: f64,
    /// Time that workers spent on messages.
    pub busy_seconds: f64,
    /// Workers that are running.
    pub workers: u32,
    /// Whether something is known to start the workers that are asked for.
    pub elastic: bool,
    /// The most partitions that had runnable work at once.
    pub runnable_partitions: u32,
    /// The partition with the oldest waiting message.
    pub oldest_partition: String,
}
