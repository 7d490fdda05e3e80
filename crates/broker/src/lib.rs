//! The freshq broker.
//!
//! A message travels `http` → `admission` → `push` → the store → `ledger` → `delivery` → `http`.
//! `docs/architecture.md` in the repository tells the whole story.

mod admin;
mod admission;
mod auth;
mod broker;
mod clock;
mod config;
mod dashboard;
mod delivery;
mod doctor;
mod error;
mod http;
mod ids;
mod lane;
mod ledger;
mod metrics;
mod promises;
mod push;
mod stats;
mod sync;
mod transaction;
mod upkeep;
mod world;
mod write;

pub use auth::{Role, mint_token};
pub use broker::Broker;
pub use config::{AuthConfig, Config};
