//! The freshq broker: the engine on PostgreSQL, behind HTTP, with promises and upkeep around it.
//!
//! Each module uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `error`, `ids`, `auth`, `config` | Refusals, the protocol's UUIDs, tokens and settings |
//! | `admission`, `telemetry` | Which pushes get in; this broker's own figures |
//! | `promises` | Measures each group, decides what its promise needs, and gathers the facts for its diagnosis |
//! | `upkeep` | The chores of the leading broker |
//! | `services` | All those parts, as a request reaches them |
//! | `views` | What people look at, as typed values |
//! | `moves` | Runs the tasks that move messages between queues |
//! | `front` | The thin edges: HTTP itself, Queen's protocol, SQS's and the dashboard |
//! | `background`, `broker` | The supervised loops; start and stop |

mod admission;
mod auth;
mod background;
mod broker;
mod config;
mod error;
mod front;
mod ids;
mod moves;
mod promises;
mod services;
mod telemetry;
mod upkeep;
mod views;

pub use auth::{AccessKey, AuthConfig, Role, mint_access_key, mint_token};
pub use broker::Broker;
pub use config::Config;
