//! One connection, and the statements that are prepared on it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use freshq_engine::storage::{StorageError, StorageResult};
use parking_lot::Mutex;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::error::with_causes;
use super::pooler::is_behind_pooler;
use super::target::{Opened, Target};

pub(super) type TypedParams<'a> = [(&'a (dyn ToSql + Sync), Type)];

pub(super) struct Connection {
    pub(super) client: Client,
    pub(super) tls: MakeRustlsConnect,
    /// Aborting it closes the socket, even if a statement is still unanswered.
    driver: AbortOnDropHandle<()>,
    is_severed: AtomicBool,
    /// Whether one server process runs all its statements. A pooler may give each to another.
    is_direct: AtomicBool,
    /// By their text.
    prepared: Mutex<HashMap<String, Statement>>,
}

impl Connection {
    pub(super) async fn open(target: &Target) -> StorageResult<Self> {
        let Opened { client, driver, tls } = target.connect().await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(async { _ = driver.await }));
        let is_pooled =
            is_behind_pooler(&client).await.map_err(|error| StorageError::Unreachable(with_causes(&error)))?;
        let is_direct = AtomicBool::new(!is_pooled);
        Ok(Self { client, tls, driver, is_severed: AtomicBool::new(false), is_direct, prepared: Mutex::default() })
    }

    pub(super) fn is_direct(&self) -> bool {
        self.is_direct.load(Relaxed)
    }

    /// Fails every statement that is unanswered.
    pub(super) fn sever(&self) {
        self.is_severed.store(true, Relaxed);
        self.driver.abort();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_severed.load(Relaxed) || self.client.is_closed()
    }

    /// On a direct connection, the server parses and plans `sql` only once. On any other it is sent unnamed.
    pub(super) async fn query_prepared(&self, sql: &str, params: &TypedParams<'_>) -> Result<Vec<Row>, Error> {
        if self.is_direct() {
            // A statement that fails with one of these codes has changed nothing, so it can be sent again.
            let outcome = self.query_by_name(sql, params).await;
            match outcome.as_ref().err().and_then(Error::code) {
                // A newer broker's migration has changed its columns.
                Some(&SqlState::FEATURE_NOT_SUPPORTED) => _ = self.prepared.lock().remove(sql),
                // There is a pooler after all, one that repeats a real server's greeting.
                Some(&SqlState::UNDEFINED_PSTATEMENT | &SqlState::DUPLICATE_PSTATEMENT) => {
                    self.is_direct.store(false, Relaxed);
                }
                _ => return outcome,
            }
        }
        self.client.query_typed(sql, params).await
    }

    async fn query_by_name(&self, sql: &str, params: &TypedParams<'_>) -> Result<Vec<Row>, Error> {
        let statement = self.prepare(sql, params).await?;
        let values = Vec::from_iter(params.iter().map(|(value, _)| *value));
        self.client.query(&statement, &values).await
    }

    async fn prepare(&self, sql: &str, params: &TypedParams<'_>) -> Result<Statement, Error> {
        if let Some(statement) = self.prepared.lock().get(sql) {
            return Ok(statement.clone());
        }
        let types = Vec::from_iter(params.iter().map(|(_, kind)| kind.clone()));
        let statement = Box::pin(self.client.prepare_typed(sql, &types)).await?;
        self.prepared.lock().insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}
