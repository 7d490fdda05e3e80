//! A broker's life: it connects, serves and stops.

use std::sync::Arc;
use std::time::Instant;

use freshq_traces::Tracer;
use tokio::net::TcpListener;
use tokio::time::sleep;

use crate::config::Config;
use crate::services::Services;
use crate::{background, front};

/// A broker that is connected to its database.
pub struct Broker {
    services: Arc<Services>,
}

impl Broker {
    /// Connects to `database_url`, and brings its schema up to date.
    pub async fn connect(config: Config, tracer: Option<Tracer>) -> anyhow::Result<Self> {
        Ok(Self { services: Arc::new(Services::start(config, tracer).await?) })
    }

    /// Serves until `stop` resolves and the drain is over, then ends parked pops and finishes what is in flight.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let services = &self.services;
        let mut loops = background::start(services);
        let signal = async {
            stop.await;
            drain(services).await;
            services.stopping.cancel();
            services.engine.stop_waiting_pops();
        };
        tokio::join!(signal, front::serve(services, listener));
        loops.shutdown().await;
    }
}

async fn drain(services: &Services) {
    let period = services.config.drain.unwrap_or_else(|| services.drain.default_period(Instant::now()));
    services.drain.begin();
    if !period.is_zero() {
        tracing::info!("serving for {period:?} more, so that balancers notice; a second signal ends it at once");
        sleep(period).await;
    }
}
