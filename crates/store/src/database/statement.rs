use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use freshq_engine::storage::{StorageError, StorageResult};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSqlOwned, Json};

use super::connection::TypedParams;
use super::error::{classify, is_read_only, with_causes};
use super::params::Param;
use super::pipeline::Pipeline;
use super::pool::{Class, Pool, Taken};
use super::target::Target;

/// A statement that carries messages is given time for them at this pace, on top of its class's timeout.
const SLOWEST_BYTES_PER_SECOND: f64 = 2e6;

#[derive(Clone)]
pub(crate) struct Database {
    pool: Arc<Pool>,
    pipeline: Arc<Pipeline>,
    statements: Arc<AtomicU64>,
}

#[derive(Clone, Copy)]
pub(crate) enum Sending {
    /// It has a connection to itself.
    Alone,
    /// It may share one with others of its kind, so it must be quick, and select [`TIMING_COLUMNS`](super::TIMING_COLUMNS).
    Pipelined,
}

#[derive(Clone, Copy, Debug)]
pub struct PoolStatus {
    pub size: usize,
    pub idle: usize,
    pub waiting: usize,
    /// Statements sent so far.
    pub statements: u64,
}

impl Database {
    pub(crate) fn new(target: Target, connections: usize) -> Self {
        Self { pool: Arc::new(Pool::new(target, connections)), pipeline: Arc::default(), statements: Arc::default() }
    }

    pub(crate) fn status(&self) -> PoolStatus {
        PoolStatus {
            size: self.pool.size(),
            idle: self.pool.unused(),
            waiting: self.pool.waiting(),
            statements: self.statements.load(Relaxed),
        }
    }

    /// For work of several statements.
    pub(crate) async fn connection(&self, class: Class) -> StorageResult<Taken> {
        self.pool.take(class).await
    }

    pub(crate) async fn query(&self, class: Class, sql: &str, params: &[&dyn Param]) -> StorageResult<Vec<Row>> {
        self.query_carrying(0, class, sql, params).await
    }

    pub(crate) async fn execute(&self, class: Class, sql: &str, params: &[&dyn Param]) -> StorageResult<()> {
        self.query(class, sql, params).await.map(drop)
    }

    /// For a statement that gives one row with one value.
    pub(crate) async fn value<T: FromSqlOwned>(
        &self,
        class: Class,
        sql: &str,
        params: &[&dyn Param],
    ) -> StorageResult<T> {
        Ok(self.query(class, sql, params).await?[0].get(0))
    }

    /// Reads each row into the fields that are named like its columns. It goes through JSON, so it is not for the
    /// path of messages.
    pub(crate) async fn query_as<T: DeserializeOwned>(
        &self,
        class: Class,
        sql: &str,
        params: &[&dyn Param],
    ) -> StorageResult<Vec<T>> {
        let rows = self.query(class, &format!("select to_json(whole_row) from ({sql}\n) whole_row"), params).await?;
        let read = |row: &Row| match row.try_get(0) {
            Ok(Json(value)) => Ok(value),
            Err(error) => Err(StorageError::Setup(with_causes(&error))),
        };
        rows.iter().map(read).collect()
    }

    /// For a statement that sends or receives up to `bytes` of messages.
    pub(crate) async fn query_carrying(
        &self,
        bytes: usize,
        class: Class,
        sql: &str,
        params: &[&dyn Param],
    ) -> StorageResult<Vec<Row>> {
        let taken = self.pool.take(class).await?;
        let params = typed(params);
        self.answer(&taken, time_limit(class, bytes), taken.connection().client.query_typed(sql, &params)).await
    }

    /// For a frequent statement on the path of messages, which is prepared unless a pooler is in the way. It must only
    /// call a function, since the plan of anything else would be kept while the tables grow.
    pub(crate) async fn call(&self, sql: &str, params: &[&dyn Param]) -> StorageResult<Vec<Row>> {
        self.call_carrying(0, Sending::Alone, sql, params).await
    }

    /// The same for one that sends or receives up to `bytes` of messages.
    pub(crate) async fn call_carrying(
        &self,
        bytes: usize,
        sending: Sending,
        sql: &str,
        params: &[&dyn Param],
    ) -> StorageResult<Vec<Row>> {
        let params = typed(params);
        let limit = time_limit(Class::Messages, bytes);
        let send_on =
            async |taken: &Taken| self.answer(taken, limit, taken.connection().query_prepared(sql, &params)).await;
        match sending {
            Sending::Alone => send_on(&self.pool.take(Class::Messages).await?).await,
            Sending::Pipelined => {
                let shared = self.pipeline.enter(&self.pool).await?;
                let outcome = send_on(&shared.taken).await;
                self.pipeline.leave(shared, outcome.as_ref().ok().and_then(|rows| rows.first()));
                outcome
            }
        }
    }

    /// Runs a statement of `taken`. If it times out it stays unanswered, so it is cancelled when `taken` is dropped.
    async fn answer(
        &self,
        taken: &Taken,
        limit: Duration,
        statement: impl Future<Output = Result<Vec<Row>, tokio_postgres::Error>>,
    ) -> StorageResult<Vec<Row>> {
        self.statements.fetch_add(1, Relaxed);
        taken.begin();
        let Ok(outcome) = timeout(limit, statement).await else {
            taken.connection().sever();
            self.pool.close_idle();
            return Err(StorageError::Interrupted(format!("no reply within {} s", limit.as_secs())));
        };
        taken.finish();
        outcome.map_err(|error| {
            let is_read_only = is_read_only(&error);
            let error = classify(error);
            if is_read_only || matches!(error, StorageError::Interrupted(_)) {
                taken.connection().sever();
            }
            error
        })
    }
}

fn typed<'a>(params: &[&'a dyn Param]) -> Box<TypedParams<'a>> {
    params.iter().map(|param| param.typed()).collect()
}

fn time_limit(class: Class, bytes: usize) -> Duration {
    class.timeout() + Duration::from_secs_f64(bytes as f64 / SLOWEST_BYTES_PER_SECOND)
}
