//! Keeping a freshness promise, as pure functions of what was observed.
//!
//! A [`Keeper`] is given an [`Observation`] each period and answers with the three responses: the
//! workers wanted, the state to alert on, and the [`Gate`] for producers. The live broker and
//! [`simulate`] run this same code.
//!
//! A [`History`] of the same observations says how the last minute went, and [`diagnose`] turns that and the group's
//! other [`Facts`] into the causes of its lag.

mod alarm;
mod diagnosis;
mod errors;
mod gate;
mod history;
mod keeper;
mod lag;
mod law;
mod observation;
pub mod simulate;
pub mod words;

pub use diagnosis::{Backlog, Database, Facts, Pause, Refused, Refuser, diagnose, is_shared};
pub use errors::{Errors, telling_line};
pub use gate::Gate;
pub use history::{History, Recent};
pub use keeper::{Keeper, Response};
pub use lag::{Rates, lag_seconds, next_depth};
pub use law::share;
pub use observation::Observation;
