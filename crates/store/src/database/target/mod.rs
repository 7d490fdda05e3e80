//! Which database to connect to, and how. A connection string means here what it means to libpq, and so to `psql`.
//!
//! The driver's own parser knows fewer than half of libpq's parameters, and stops at the first that it does not know. So
//! `syntax` splits the string, `parameters` adds the environment and sorts out what cannot be honoured, and the driver is
//! given what it understands. `connect` then tries one host after another.

mod connect;
mod environment;
mod hosts;
mod parameters;
mod password_file;
mod syntax;
mod tls;
mod verifier;

pub(crate) use connect::Opened;
pub use connect::Target;
pub use environment::Environment;
