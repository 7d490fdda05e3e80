//! HTTP itself: connections, routing, the guards, and bodies within the memory budget.

pub(super) mod body;
mod call;
pub(super) mod guard;
mod host_names;
mod json;
pub(super) mod openapi;
mod reply;
mod repoll;
mod route;
mod server;
mod socket;
mod tls;

pub(super) use body::BodyKind;
pub(super) use call::{AtMostItems, Call, checked_name, parse_json};
pub(super) use json::{JsonWriter, SharedFields};
pub(super) use reply::{Reply, content, failure, holding, json_reply, ok};
pub(super) use route::{Route, Router};
pub(super) use server::{Gateway, serve};
