//! Keeping a freshness promise, as pure functions of what was observed.
//!
//! A [`Keeper`] is given an [`Observation`] each period and answers with the three responses: the
//! workers wanted, the state to alert on, and the [`Gate`] for producers. The live broker and
//! [`simulate`] run this same code.

mod alarm;
mod gate;
mod keeper;
mod lag;
mod law;
pub mod simulate;

pub use gate::Gate;
pub use keeper::Keeper;
pub use lag::{Rates, lag_seconds, next_depth};
pub use law::share;

/// One period in the life of a group. Counts are over that period.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub seconds: f64,
    pub depth: f64,
    pub oldest_seconds: f64,
    pub arrived: f64,
    /// Arrivals that backpressure turned away.
    pub refused: f64,
    pub completed: f64,
    /// Of the completed, those that had waited longer than the promise.
    pub late: f64,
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
