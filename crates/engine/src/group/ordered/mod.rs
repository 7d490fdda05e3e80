//! Ordered delivery: a lease covers the messages from a partition's cursor on, and a partition has one lease at a time.

mod backlog;
mod claim;
mod leased;
mod partition;
mod settle;
mod turns;

pub use backlog::PopLimits;
pub(crate) use backlog::{ClaimEnding, CursorView, OrderedBacklog, Wakeups};
pub use claim::Terms;
pub(crate) use claim::{ClaimPlan, Reservation};
pub(crate) use leased::{LeaseCache, LeasedMessages, OpenMessage, count_late, open_messages};
pub(crate) use partition::HoldRules;
pub(crate) use settle::{Answer, Effect, RetryRules, Settlement, ToDeadLetter, UnnamedAck, match_answers, settle};
