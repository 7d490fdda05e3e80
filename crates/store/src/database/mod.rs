//! Connections, and the one way in which statements are sent.

mod call;
mod error;
mod params;
mod pool;
mod statement;
mod url;

pub(crate) use call::Call;
pub(crate) use error::classify;
pub(crate) use params::{Param, Params, array, column, index_of, json_rows, sql_time, time};
pub(crate) use pool::Class;
pub(crate) use statement::Database;
pub use statement::PoolStatus;
pub use url::check_url;
pub(crate) use url::settings;
