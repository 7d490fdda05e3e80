//! A broker's life: it connects, serves and stops.

use std::sync::Arc;

use tokio::net::TcpListener;

use crate::config::Config;
use crate::services::Services;
use crate::{background, front};

/// A broker that is connected to its database.
pub struct Broker {
    services: Arc<Services>,
}

impl Broker {
    /// Connects to `database_url`, and brings its schema up to date.
    pub async fn connect(config: Config) -> anyhow::Result<Self> {
        Ok(Self { services: Arc::new(Services::start(config).await?) })
    }

    /// Serves until `stop` resolves, then ends parked pops and finishes what is in flight.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let services = &self.services;
        let mut loops = background::start(services);
        let signal = async {
            stop.await;
            services.stopping.cancel();
            services.engine.stop_waiting_pops();
        };
        tokio::join!(signal, front::serve(services, listener));
        loops.shutdown().await;
    }
}
