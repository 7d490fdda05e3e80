//! Connections, and the one way in which statements are sent.

mod call;
mod connection;
mod error;
mod params;
mod pipeline;
mod pool;
mod pooler;
mod statement;
mod target;

pub(crate) use call::Call;
pub(crate) use error::classify;
pub(crate) use params::{Param, Params, array, column, index_of, json_rows, sql_time, time};
pub(crate) use pipeline::TIMING_COLUMNS;
pub(crate) use pool::Class;
pub use statement::PoolStatus;
pub(crate) use statement::{Database, Sending};
pub(crate) use target::Opened;
pub use target::{Environment, Target};
