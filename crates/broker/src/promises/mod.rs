//! Measures the groups, and keeps their promises.
//!
//! Once a second, each broker reports through the journal what it saw. The oldest broker leads: it adds the reports
//! up, decides what each group needs, and reports that too. So every broker gives the same answer.

mod alert;
mod backlog;
mod decisions;
mod failures;
mod heartbeats;
mod leader;
mod monitor;
mod peers;
mod report;
mod shared;
mod surroundings;
mod watch;

pub(crate) use alert::Alert;
pub(crate) use backlog::{DueBacklog, due_backlogs};
pub(crate) use decisions::{SAMPLED_SECONDS, Sample};
pub(crate) use monitor::Monitor;
pub(crate) use shared::{Promises, Sources};
