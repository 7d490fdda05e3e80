//! What travels between a freshq broker and its clients, and the limits on it.

mod admin;
mod controls;
mod diagnosis;
mod later;
pub mod limits;
mod messages;
mod options;
mod promise;
mod settings;
mod time;
mod traceparent;

pub use admin::*;
pub use controls::*;
pub use diagnosis::*;
pub use later::*;
pub use messages::*;
pub use options::QueueOptions;
pub use promise::*;
pub use settings::QueueSettings;
pub use time::Time;
pub use traceparent::Traceparent;

/// The partition of a message that names none.
pub const DEFAULT_PARTITION: &str = "Default";

/// A pop that has waited in vain for the database ends with a 204 that has this header.
pub const OUTAGE_HEADER: &str = "freshq-outage";

/// The group of a consumer that names none.
pub const QUEUE_MODE: &str = "__QUEUE_MODE__";
