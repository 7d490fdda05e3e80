//! The dashboard. The broker renders every view as escaped HTML; the scripts only fetch views and
//! send forms to the public API.

mod capacity;
mod card;
mod chart;
mod controls;
mod dead_letters;
mod forms;
mod group;
mod later;
mod messages;
mod overview;
mod parts;
mod queues;
mod routes;
mod seek;
mod selection;

pub(super) use routes::routes;
