//! The connection pool, and the one way in which statements are sent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Json, ToSql, Type};
use uuid::Uuid;

use crate::error::with_causes;
use crate::{Error, Result, connect};

const CONNECTION_WAIT: Duration = Duration::from_secs(10);
/// For statements whose work is bounded. Past it the server counts as gone.
const STATEMENT_WAIT: Duration = Duration::from_secs(20);
/// For statements whose work grows with a queue.
const LONG_STATEMENT_WAIT: Duration = Duration::from_secs(600);

/// A handle to the database; clones share one pool.
#[derive(Clone)]
pub struct Store {
    pool: Pool,
    statements: Arc<AtomicU64>,
}

#[derive(Clone, Copy, Debug)]
pub struct PoolStatus {
    pub size: usize,
    pub idle: usize,
    pub waiting: usize,
    /// Statements sent so far.
    pub statements: u64,
}

impl Store {
    /// Connections are opened when first needed.
    pub fn new(url: &str, connections: usize) -> Result<Self> {
        let (config, tls) = connect::settings(url)?;
        let pool = Pool::builder(Manager::new(config, tls)).max_size(connections).build();
        Ok(Self { pool: pool.map_err(|error| Error::Setup(error.to_string()))?, statements: Arc::default() })
    }

    pub fn pool_status(&self) -> PoolStatus {
        let status = self.pool.status();
        let idle = status.max_size - status.size + status.available;
        PoolStatus { size: status.max_size, idle, waiting: status.waiting, statements: self.statements.load(Relaxed) }
    }

    /// Closes the idle connections, which may lead to a server that is no longer the primary.
    pub fn reconnect(&self) {
        self.pool.retain(|_, _| false);
    }

    pub(crate) async fn connection(&self) -> Result<Object> {
        match timeout(CONNECTION_WAIT, self.pool.get()).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(PoolError::Backend(error))) => Err(Error::Unreachable(with_causes(&error))),
            Ok(Err(error)) => Err(Error::Unreachable(error.to_string())),
            Err(_) => Err(Error::Unreachable("no connection came free in time".to_owned())),
        }
    }

    pub(crate) async fn query(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>> {
        self.send(sql, params, STATEMENT_WAIT).await
    }

    pub(crate) async fn query_long(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>> {
        self.send(sql, params, LONG_STATEMENT_WAIT).await
    }

    /// Reads each row into the fields named like its columns. For listings: it goes through JSON.
    pub(crate) async fn query_as<T: DeserializeOwned>(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<T>> {
        let rows = self.query_long(&format!("select to_json(r) from ({sql}\n) r"), params).await?;
        let read = |row: &Row| row.try_get(0).map(|Json(value)| value);
        rows.iter().map(read).collect::<Result<_, _>>().map_err(|error| Error::Setup(with_causes(&error)))
    }

    /// Statements are unnamed, so any pooler passes them. The busy ones call functions, whose plans
    /// the server keeps.
    async fn send(&self, sql: &str, params: &[&dyn Param], wait: Duration) -> Result<Vec<Row>> {
        let params: Vec<_> = params.iter().map(|param| param.typed()).collect();
        let connection = self.connection().await?;
        let mut tries = 0;
        let error = loop {
            tries += 1;
            self.statements.fetch_add(1, Relaxed);
            match timeout(wait, connection.query_typed(sql, &params)).await {
                Ok(Ok(rows)) => return Ok(rows),
                Ok(Err(error)) if tries < 3 && error.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED) => {}
                Ok(Err(error)) => break error.into(),
                Err(_) => break Error::Interrupted(format!("no reply within {} s", wait.as_secs())),
            }
        };
        // The server may have become a standby, so the next statement looks for the primary again.
        drop(Object::take(connection));
        Err(error)
    }
}

/// A statement's parameter, which knows its SQL type.
pub(crate) trait Param: Sync {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);
}

pub(crate) trait Typed: ToSql + Sync {
    const TYPE: Type;
    const ARRAY: Type;
}

impl<T: Typed> Param for T {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
        (self, T::TYPE)
    }
}

macro_rules! typed {
    ($($rust:ty => $one:ident, $many:ident;)*) => {$(
        impl Typed for $rust {
            const TYPE: Type = Type::$one;
            const ARRAY: Type = Type::$many;
        }
    )*};
}

typed! {
    bool => BOOL, BOOL_ARRAY;
    i16 => INT2, INT2_ARRAY;
    i32 => INT4, INT4_ARRAY;
    i64 => INT8, INT8_ARRAY;
    f64 => FLOAT8, FLOAT8_ARRAY;
    &str => TEXT, TEXT_ARRAY;
    &[u8] => BYTEA, BYTEA_ARRAY;
    Uuid => UUID, UUID_ARRAY;
    Value => JSONB, JSONB_ARRAY;
    SystemTime => TIMESTAMPTZ, TIMESTAMPTZ_ARRAY;
}

impl<T: Typed> Typed for Option<T> {
    const TYPE: Type = T::TYPE;
    const ARRAY: Type = T::ARRAY;
}

/// An array's type is the same at any number of dimensions.
impl<T: Typed> Typed for Vec<T> {
    const TYPE: Type = T::ARRAY;
    const ARRAY: Type = T::ARRAY;
}

/// One field of each item, as an array parameter.
pub(crate) fn column<'a, I, T>(items: &'a [I], field: impl Fn(&'a I) -> T) -> Vec<T> {
    items.iter().map(field).collect()
}

/// The index of the input that a row with an `ordinal` in its first column answers.
pub(crate) fn ordinal(row: &Row) -> usize {
    row.get::<_, i64>(0) as usize - 1
}

pub(crate) fn time(row: &Row, index: usize) -> freshq_protocol::Time {
    row.get::<_, SystemTime>(index).into()
}
