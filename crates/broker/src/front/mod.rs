//! The broker's edges. They translate, and decide nothing.
//!
//! `http` is what all of them share. A front is a list of routes, or a gateway that chooses its handlers by itself.

mod dashboard;
mod http;
mod queen;
mod site;
mod sqs;

pub(crate) use site::serve;
