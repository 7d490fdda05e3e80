//! Takes the errors that messages have failed with from the engine, for their groups' diagnosis and for the database.

use std::sync::Arc;

use freshq_engine::Engine;
use freshq_engine::model::{GroupId, IdMap};
use freshq_freshness::Errors;
use freshq_store::Store;
use parking_lot::Mutex;

use crate::error::Result;

pub(crate) struct Failures {
    engine: Arc<Engine>,
    store: Store,
    /// Since the last report.
    errors: Mutex<IdMap<GroupId, Errors>>,
    /// Held while some are on their way to the database.
    recording: tokio::sync::Mutex<()>,
}

impl Failures {
    pub(super) fn new(engine: &Arc<Engine>, store: &Store) -> Self {
        Self { engine: engine.clone(), store: store.clone(), errors: Mutex::default(), recording: Default::default() }
    }

    /// Returns once all that has failed on this broker so far is in the database. If that fails, their errors are lost.
    pub(crate) async fn record(&self) -> Result<()> {
        let _turn = self.recording.lock().await;
        let failures = self.engine.failures().take();
        if failures.is_empty() {
            return Ok(());
        }
        for failure in &failures {
            self.errors.lock().entry(failure.key.group).or_default().add(&failure.error, 1.0);
        }
        Ok(self.store.failures().record(&failures).await?)
    }

    pub(super) fn take_errors(&self) -> IdMap<GroupId, Errors> {
        std::mem::take(&mut self.errors.lock())
    }
}
