//! One connection, and the statements that are prepared on it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Error, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::pooler::is_behind_pooler;

pub(super) type TypedParams<'a> = [(&'a (dyn ToSql + Sync), Type)];

pub(super) struct Connection {
    pub(super) client: Client,
    /// Aborting it closes the socket, even if a statement is still unanswered.
    driver: AbortOnDropHandle<()>,
    is_severed: AtomicBool,
    /// Whether one server process runs all its statements. A pooler may give each to another.
    is_direct: bool,
    /// By their text.
    prepared: Mutex<HashMap<String, Statement>>,
}

impl Connection {
    pub(super) async fn open(config: &Config, tls: &MakeRustlsConnect) -> Result<Self, Error> {
        let (client, driver) = config.connect(tls.clone()).await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(async { _ = driver.await }));
        let is_direct = !is_behind_pooler(&client).await?;
        Ok(Self { client, driver, is_severed: AtomicBool::new(false), is_direct, prepared: Mutex::default() })
    }

    pub(super) fn is_direct(&self) -> bool {
        self.is_direct
    }

    /// Fails every statement that is unanswered.
    pub(super) fn sever(&self) {
        self.is_severed.store(true, Relaxed);
        self.driver.abort();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_severed.load(Relaxed) || self.client.is_closed()
    }

    /// Where it can, it has the server parse and plan `sql` only once.
    pub(super) async fn query_prepared(&self, sql: &str, params: &TypedParams<'_>) -> Result<Vec<Row>, Error> {
        if self.is_direct {
            let statement = self.prepare(sql, params).await?;
            let values = Vec::from_iter(params.iter().map(|(value, _)| *value));
            match self.client.query(&statement, &values).await {
                Err(error) if is_outdated(&error) => _ = self.prepared.lock().remove(sql),
                outcome => return outcome,
            }
        }
        self.client.query_typed(sql, params).await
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

/// The server refuses a prepared statement, without running it, once a newer broker's migration has changed its columns.
fn is_outdated(error: &Error) -> bool {
    error.code() == Some(&SqlState::FEATURE_NOT_SUPPORTED)
}
