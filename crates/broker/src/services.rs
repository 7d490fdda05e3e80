use std::sync::Arc;
use std::time::Duration;

use freshq_engine::Engine;
use freshq_engine::storage::{StorageError, StorageResult};
use freshq_store::{Store, Target};
use freshq_traces::Tracer;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::admission::Gatekeeper;
use crate::auth::Verifier;
use crate::certificate;
use crate::config::Config;
use crate::drain::Drain;
use crate::promises::{Promises, Sources};
use crate::telemetry::Telemetry;

/// Each try holds up the brokers that are running for a moment.
const MIGRATE_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// The parts of a running broker.
pub(crate) struct Services {
    pub(crate) config: Config,
    pub(crate) store: Store,
    /// None while wake-ups are off.
    pub(crate) wakeup_source: Option<Target>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) gatekeeper: Gatekeeper,
    pub(crate) promises: Promises,
    pub(crate) telemetry: Arc<Telemetry>,
    /// None while authentication is off.
    pub(crate) verifier: Option<Verifier>,
    /// None while it speaks plain HTTP.
    pub(crate) tls: Option<TlsAcceptor>,
    /// None unless spans are exported.
    pub(crate) tracer: Option<Tracer>,
    /// Notified when a task that moves messages may lack a runner.
    pub(crate) moves_wanted: Notify,
    pub(crate) drain: Drain,
    /// Cancelled once the drain is over.
    pub(crate) stopping: CancellationToken,
}

impl Services {
    pub(crate) async fn start(config: Config, tracer: Option<Tracer>) -> anyhow::Result<Self> {
        config.check()?;
        for warning in config.warnings() {
            tracing::warn!("{} {}", warning.problem, warning.remedy);
        }
        let store = Store::new(config.database()?, config.pool_size);
        let wakeup_source = config.wakeup_source()?;
        let tls_files = config.tls_cert.as_ref().zip(config.tls_key.as_ref());
        let tls = tls_files.map(|(certificate, key)| certificate::acceptor(certificate, key)).transpose()?;
        let verifier = config.auth.as_ref().map(Verifier::new).transpose()?;
        if let Some(verifier) = &verifier {
            verifier.fetch_keys().await?;
        }
        migrate(&store).await?;
        let engine = Arc::new(Engine::start(Arc::new(store.clone()), config.engine_settings()).await?);
        let gatekeeper = Gatekeeper::new(&engine, config.limits.clone());
        let telemetry = Arc::new(Telemetry::new(&engine));
        let sources = Sources { refusals: gatekeeper.refusals.clone(), telemetry: telemetry.clone() };
        Ok(Self {
            promises: Promises::join(&engine, &store, sources, config.alert_webhook.is_some()).await?,
            gatekeeper,
            telemetry,
            moves_wanted: Notify::new(),
            drain: Drain::default(),
            stopping: CancellationToken::new(),
            config,
            store,
            engine,
            wakeup_source,
            verifier,
            tls,
            tracer,
        })
    }
}

async fn migrate(store: &Store) -> StorageResult<()> {
    loop {
        match store.migrate().await {
            Err(StorageError::Locked) => tracing::warn!(
                "the upgrade of the schema is waiting for another transaction, such as a dump, a vacuum or one that \
                 has called freshq.push"
            ),
            outcome => return outcome,
        }
        sleep(MIGRATE_AGAIN_AFTER).await;
    }
}
