//! Tells a webhook of changes in the states of promises.

mod formats;
mod webhook;

pub(crate) use webhook::Webhook;
