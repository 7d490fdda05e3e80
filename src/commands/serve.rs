use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use freshq_broker::{AlertFormat, Broker, Config};
use freshq_local_postgres::{LocalPostgres, default_data_dir};
use freshq_traces::Exporter;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};

use crate::logging::Logging;
use crate::{environment, input, output, signals, units};

/// Run a broker
///
/// Without --database-url it runs a private PostgreSQL in the data folder. A flag wins over the config file.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  freshq serve\n  freshq serve --database-url postgres://app@db/app --config freshq.toml"
)]
pub(crate) struct Serve {
    /// A PostgreSQL of version 15 to 18, as psql would take it. With `postgres://` alone, the PG* variables say which
    #[arg(long, env = "FRESHQ_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
    /// The address to serve on [default: 127.0.0.1:6632]
    #[arg(long, env = "FRESHQ_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Serve HTTPS with this PEM certificate and its chain. A renewed one is taken up without a restart
    #[arg(long, env = "FRESHQ_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The PEM key of that certificate
    #[arg(long, env = "FRESHQ_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// How long to serve on after a signal, while /health fails [default: 7s if something checks /health, or else 0s]
    #[arg(long, env = "FRESHQ_DRAIN", value_name = "DURATION", value_parser = units::duration)]
    drain: Option<Duration>,
    /// Where the private PostgreSQL lives [default: ~/.local/share/freshq, or /var/lib/freshq for root]
    #[arg(long, env = "FRESHQ_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A TOML file with these settings, and with limits, authentication and upkeep
    #[arg(long, env = "FRESHQ_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// A direct connection for wake-ups, if the database URL leads to a pooler; or `off`
    #[arg(long, env = "FRESHQ_WAKEUP_URL", hide_env_values = true, value_name = "URL")]
    wakeup_url: Option<String>,
    /// Connections to the database [default: 10]
    #[arg(long, env = "FRESHQ_POOL_SIZE", value_name = "N")]
    pool_size: Option<usize>,
    /// Memory for recent ids; 0 turns it off [default: 512]
    #[arg(long, env = "FRESHQ_DEDUP_CACHE_MB", value_name = "MB")]
    dedup_cache_mb: Option<usize>,
    /// Memory for the ids under leases; 0 turns it off [default: 64]
    #[arg(long, env = "FRESHQ_ACK_REGISTRY_MB", value_name = "MB")]
    ack_registry_mb: Option<usize>,
    /// Memory for recent messages; 0 turns it off [default: 64]
    #[arg(long, env = "FRESHQ_SEGMENT_CACHE_MB", value_name = "MB")]
    segment_cache_mb: Option<usize>,
    /// Gets a POST whenever a promise changes its state
    #[arg(long, env = "FRESHQ_ALERT_WEBHOOK", hide_env_values = true, value_name = "URL")]
    alert_webhook: Option<String>,
    /// What the webhook expects: freshq, slack or alertmanager [default: freshq]
    #[arg(long, env = "FRESHQ_ALERT_FORMAT", value_name = "FORMAT", value_parser = alert_format)]
    alert_format: Option<AlertFormat>,
    /// Turns authentication on, with tokens signed by this HMAC secret
    #[arg(long, env = "FRESHQ_AUTH_SECRET", hide_env_values = true, value_name = "SECRET")]
    auth_secret: Option<String>,
    /// Serve beyond loopback, or behind a proxy, without authentication
    #[arg(long, env = "FRESHQ_ALLOW_UNAUTHENTICATED", value_parser = clap::builder::BoolishValueParser::new())]
    allow_unauthenticated: bool,
    /// Answer only to these names, with commas between, and to localhost and IP addresses
    #[arg(long, env = "FRESHQ_ALLOWED_HOSTS", value_name = "NAMES", value_delimiter = ',')]
    allowed_hosts: Option<Vec<String>>,
    #[command(flatten)]
    logging: Logging,
}

fn alert_format(name: &str) -> Result<AlertFormat, serde_json::Error> {
    serde_json::from_value(name.to_ascii_lowercase().into())
}

impl Serve {
    pub(crate) async fn run(self) -> Result<()> {
        self.logging.start();
        let mut config = self.into_config()?;
        let listener = listen(config.listen)?;
        let stop = signals::stop_token()?;
        let is_encrypted = config.tls_cert.is_some();
        let exporter = Exporter::start("freshq").await;
        let mut private_database = None;
        let start = async {
            if config.database_url.is_none() {
                private_database = Some(start_private_database(&mut config).await?);
            }
            Broker::connect(config, exporter.as_ref().map(Exporter::tracer)).await
        };
        let Some(broker) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
        let address = listener.local_addr()?;
        let url = format!("{}://{address}", if is_encrypted { "https" } else { "http" });
        let url_flag = match url.as_str() {
            "http://127.0.0.1:6632" => String::new(),
            _ if is_encrypted => format!(" --url https://NAME_IN_CERTIFICATE:{}", address.port()),
            _ => format!(" --url {url}"),
        };
        output::print(format!(
            "freshq is serving at {url}, where the dashboard is too. Try:\n  \
             echo '{{\"hello\":\"world\"}}' | freshq push demo{url_flag}\n  freshq tail demo --from-start{url_flag}"
        ))?;
        if let Some(database) = &private_database {
            output::print(format!("Its database, for freshq.push in SQL, is {}", database.url()))?;
        }
        broker.serve(listener, stop.cancelled()).await;
        if let Some(exporter) = exporter {
            exporter.stop().await;
        }
        tracing::info!("stopped");
        Ok(())
    }

    fn into_config(self) -> Result<Config> {
        let mut config: Config = self.config.as_deref().map(input::toml).transpose()?.unwrap_or_default();
        config.database_url = self.database_url.or(config.database_url);
        config.listen = self.listen.unwrap_or(config.listen);
        config.tls_cert = self.tls_cert.or(config.tls_cert);
        config.tls_key = self.tls_key.or(config.tls_key);
        config.drain = self.drain.or(config.drain);
        config.data_dir = self.data_dir.or(config.data_dir);
        config.wakeup_url = self.wakeup_url.or(config.wakeup_url);
        config.pool_size = self.pool_size.unwrap_or(config.pool_size);
        config.dedup_cache_mb = self.dedup_cache_mb.unwrap_or(config.dedup_cache_mb);
        config.ack_registry_mb = self.ack_registry_mb.unwrap_or(config.ack_registry_mb);
        config.segment_cache_mb = self.segment_cache_mb.unwrap_or(config.segment_cache_mb);
        config.alert_webhook = self.alert_webhook.or(config.alert_webhook);
        config.alert_format = self.alert_format.unwrap_or(config.alert_format);
        config.allow_unauthenticated |= self.allow_unauthenticated;
        if let Some(names) = self.allowed_hosts {
            config.allowed_hosts = names.iter().map(|name| name.trim().to_owned()).collect();
        }
        if let Some(secret) = self.auth_secret {
            config.auth.get_or_insert_default().secret = Some(secret);
        }
        check_empty_variables(&config)?;
        config.check().map(|()| config)
    }
}

/// An empty variable may be a secret that has failed to arrive. Going on without it would open the broker to all, or put
/// messages into a database that goes when the container does.
fn check_empty_variables(config: &Config) -> Result<()> {
    if config.auth.is_none() {
        environment::refuse_if_empty("FRESHQ_AUTH_SECRET")?;
    }
    if config.database_url.is_none() && config.data_dir.is_none() {
        environment::refuse_if_empty("FRESHQ_DATABASE_URL")?;
    }
    let empty = environment::empty_settings();
    if !empty.is_empty() {
        tracing::warn!("these variables are empty, and count as unset: {}", empty.join(", "));
    }
    Ok(())
}

async fn start_private_database(config: &mut Config) -> Result<LocalPostgres> {
    let folder = config.data_dir.take().map_or_else(default_data_dir, Ok)?;
    tracing::info!(folder = %folder.display(), "starting a private PostgreSQL");
    if std::env::var_os("PGHOST").is_some() {
        tracing::warn!("to use the database that PGHOST names instead, pass --database-url postgres://");
    }
    let database = LocalPostgres::start(&folder).await?;
    config.database_url = Some(database.url().to_owned());
    config.is_database_private = true;
    Ok(database)
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    // Each parked pop is a socket, and the usual soft limit is 1024.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).and_then(|()| socket.listen(4096)).with_context(|| format!("cannot listen on {address}"))
}
