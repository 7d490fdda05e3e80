//! The broker's edges. They translate, and decide nothing.
//!
//! `http` is what all of them share. A front is a list of routes, so another protocol is another folder here.

mod dashboard;
mod http;
mod queen;
mod site;

pub(crate) use site::serve;
