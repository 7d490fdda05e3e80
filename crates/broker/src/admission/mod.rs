//! Which pushes get in: the operator's rate limits, `maxSize`, the promises' gates and the database's breaker.

mod controller;
mod gatekeeper;
mod gates;
mod limits;
mod refusals;
mod shares;

pub(crate) use controller::ControllerStats;
pub(crate) use gatekeeper::{Gatekeeper, Offer};
pub(crate) use gates::GateTerms;
pub(crate) use refusals::{QueueRefusal, Refusals};
pub(crate) use shares::Demand;
