//! Lets concurrent requests share a statement. An idle batcher sends a job at once. A busy one gathers jobs until
//! its statement returns, and they share the next. There is no timer.

mod batcher;
mod job_queue;

pub(crate) use batcher::{Batcher, WeakBatcher, Work};
pub(crate) use job_queue::{Job, Limits, Lock, ROW_WEIGHT};
