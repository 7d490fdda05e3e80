//! The dashboard. The broker renders every view as escaped HTML; the script only fetches views and
//! sends forms to the public API.

mod capacity;
mod chart;
mod controls;
mod groups;
mod later;
mod messages;
mod parts;
mod queues;
mod routes;
mod selection;

pub(super) use routes::routes;
