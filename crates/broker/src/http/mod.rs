//! The HTTP edge: connections, the route table, and handlers that translate and decide nothing.

mod ack;
mod admin;
mod body;
mod call;
mod guard;
mod openapi;
mod pop;
mod push;
mod reply;
mod routes;
mod server;
mod transaction;

pub(crate) use call::Call;
pub(crate) use reply::{Reply, content};
pub(crate) use server::serve;
