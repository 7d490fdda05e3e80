//! The HTTP protocol of Queen MQ 1.3, with freshq's own routes beside it.

mod ack;
mod autopilot;
mod controls;
mod dead_letters;
mod groups;
mod messages;
mod paging;
mod pop;
mod promises;
mod push;
mod queues;
mod routes;
mod schedules;
mod spans;
mod system;
mod timer_operations;
mod timers;
mod transaction;

pub(super) use routes::{routes, unknown_route};
