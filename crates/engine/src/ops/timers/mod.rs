//! Timers, delayed pushes and schedules: setting them, and appending their messages when they are due.

mod delayed;
mod fire;
mod set;

pub(super) use delayed::DelayedDraft;
pub(crate) use delayed::push_later;
pub use delayed::{Deferred, Delayed, Pushed};
pub(crate) use fire::fire_when_due;
pub(crate) use set::{change_timers, delete_schedule, put_schedule};
