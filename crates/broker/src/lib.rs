//! The freshq broker: the engine on PostgreSQL, behind HTTP, with promises and upkeep around it.
//!
//! Each module uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `error`, `ids`, `outbound`, `auth`, `config` | Refusals, the protocol's UUIDs, calls to others, tokens and settings |
//! | `certificate`, `drain` | The certificate for HTTPS; leaving a balancer |
//! | `admission`, `telemetry` | Which pushes get in; this broker's own figures |
//! | `promises` | Measures each group, decides what its promise needs, and gathers the facts for its diagnosis |
//! | `upkeep` | The chores of the leading broker |
//! | `services` | All those parts, as a request reaches them |
//! | `views` | What people look at, as typed values |
//! | `moves`, `alerts` | Run the tasks that move messages between queues; tell the webhook of promises |
//! | `front` | The thin edges: HTTP itself, Queen's protocol, SQS's and the dashboard |
//! | `background`, `broker` | The supervised loops; start and stop |

mod admission;
mod alerts;
mod auth;
mod background;
mod broker;
mod certificate;
mod config;
mod drain;
mod error;
mod front;
mod ids;
mod moves;
mod outbound;
mod promises;
mod services;
mod telemetry;
mod upkeep;
mod views;

pub use auth::{AccessKey, AuthConfig, Role, mint_access_key, mint_token};
pub use broker::Broker;
pub use config::{AlertFormat, Config};
