//! Connections, and the one way in which statements are sent.

mod error;
mod params;
mod pool;
mod statement;
mod url;

pub(crate) use error::classify;
pub(crate) use params::{Param, array, column, index_of, sql_time, time};
pub(crate) use pool::Class;
pub(crate) use statement::Database;
pub use statement::PoolStatus;
pub use url::check_url;
pub(crate) use url::settings;
