//! Every setting of a broker, as the config file spells it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use freshq_admission::Settings;
use freshq_store::{Environment, Target};
use serde::Deserialize;
use uuid::Uuid;

use crate::auth::{AuthConfig, Verifier};

/// The settings of a broker. It has no `Debug`, since it holds secrets.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    pub database_url: Option<String>,
    /// Where to LISTEN if `database_url` leads to a pooler, or `off`.
    pub wakeup_url: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub listen: SocketAddr,
    /// PEM files. With them, the broker speaks only HTTPS.
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub allow_unauthenticated: bool,
    /// The names by which it may be called, besides `localhost` and any IP address.
    pub allowed_hosts: Vec<String>,
    /// For how long it goes on serving after it has been told to stop, while `/health` says that it is leaving.
    #[serde(with = "humantime_serde")]
    pub drain: Option<Duration>,
    pub pool_size: usize,
    pub dedup_cache_mb: usize,
    pub ack_registry_mb: usize,
    pub segment_cache_mb: usize,
    pub alert_webhook: Option<String>,
    pub alert_format: AlertFormat,
    /// Honours `x-queen-tenant` without authentication.
    pub tenants: bool,
    pub auth: Option<AuthConfig>,
    pub(crate) default_subscription_mode: StartMode,
    pub(crate) http: HttpConfig,
    pub(crate) upkeep: UpkeepConfig,
    pub(crate) limits: Vec<Limit>,
    /// `database_url` leads to the private PostgreSQL, so the variables that are meant for another must not count.
    #[serde(skip)]
    pub is_database_private: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            database_url: None,
            wakeup_url: None,
            data_dir: None,
            listen: ([127, 0, 0, 1], 6632).into(),
            tls_cert: None,
            tls_key: None,
            allow_unauthenticated: false,
            allowed_hosts: Vec::new(),
            drain: None,
            pool_size: 10,
            dedup_cache_mb: 512,
            ack_registry_mb: 64,
            segment_cache_mb: 64,
            alert_webhook: None,
            alert_format: AlertFormat::Freshq,
            tenants: false,
            auth: None,
            default_subscription_mode: StartMode::New,
            http: HttpConfig::default(),
            upkeep: UpkeepConfig::default(),
            limits: Vec::new(),
            is_database_private: false,
        }
    }
}

impl Config {
    /// The error names the setting at fault.
    pub fn check(&self) -> Result<()> {
        ensure!((2..=1000).contains(&self.pool_size), "pool_size must be from 2 to 1000");
        ensure!(
            self.listen.ip().is_loopback() || self.auth.is_some() || self.allow_unauthenticated,
            "listen: {} is open to other machines, so set up [auth] or pass --allow-unauthenticated",
            self.listen
        );
        ensure!(
            self.database_url.is_none() || self.data_dir.is_none(),
            "data_dir is for the private PostgreSQL, so it cannot be set with database_url"
        );
        ensure!(self.tls_cert.is_some() == self.tls_key.is_some(), "tls_cert and tls_key must be given together");
        for host in &self.allowed_hosts {
            let is_name =
                !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
            ensure!(is_name, "allowed_hosts: {host:?} must be a name, without a scheme or a port");
        }
        ensure!(self.drain.is_none_or(|drain| drain <= Duration::from_hours(1)), "drain must be at most an hour");
        for (name, megabytes) in [
            ("dedup_cache_mb", self.dedup_cache_mb),
            ("ack_registry_mb", self.ack_registry_mb),
            ("segment_cache_mb", self.segment_cache_mb),
        ] {
            ensure!(megabytes <= 1 << 20, "{name} must be at most 1048576");
        }
        if let Some(url) = &self.alert_webhook {
            let is_http = reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
            ensure!(is_http, "alert_webhook must be an http or https URL");
        }
        ensure!(
            self.alert_format == AlertFormat::Freshq || self.alert_webhook.is_some(),
            "alert_format needs alert_webhook"
        );
        self.http.check()?;
        self.upkeep.check()?;
        for (index, limit) in self.limits.iter().enumerate() {
            limit.settings().check().map_err(|error| anyhow!("limits[{index}].{error}"))?;
            let has_same_scope = |earlier: &Limit| earlier.tenant == limit.tenant && earlier.queue == limit.queue;
            let repeated = self.limits[..index].iter().any(has_same_scope);
            ensure!(!repeated, "limits[{index}] has the same tenant and queue as an earlier limit");
        }
        self.auth.as_ref().map(Verifier::new).transpose().map(drop)
    }

    /// Settings that are allowed, and leave the broker more open than their user may know.
    pub(crate) fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        if self.auth.as_ref().is_some_and(AuthConfig::trusts_whole_provider) {
            warnings.push(Warning {
                code: "any_token_of_provider",
                problem: "ANY token that the identity provider signs is accepted, even one for another application.",
                remedy: "Set both auth.issuer and auth.audience.",
            });
        }
        if self.auth.is_none() && self.allow_unauthenticated && self.allowed_hosts.is_empty() {
            warnings.push(Warning {
                code: "any_host_name",
                problem: "There is no authentication, and a web page that hides being one can reach the broker by DNS rebinding.",
                remedy: "List the names that clients use in --allowed-hosts, or set up [auth].",
            });
        }
        warnings
    }

    pub(crate) fn engine_settings(&self) -> freshq_engine::Settings {
        freshq_engine::Settings {
            dedup_cache_bytes: self.dedup_cache_mb << 20,
            lease_cache_bytes: self.ack_registry_mb << 20,
            segment_cache_bytes: self.segment_cache_mb << 20,
            buffer_bytes: self.http.buffer_mb << 20,
            max_parked_pops: self.http.max_parked_pops,
        }
    }

    pub(crate) fn database(&self) -> Result<Target> {
        self.target(self.database_url.as_deref().context("database_url is not set")?)
    }

    /// Where to listen for wake-ups, unless they are off.
    pub(crate) fn wakeup_source(&self) -> Result<Option<Target>> {
        match self.wakeup_url.as_deref() {
            Some("off") => Ok(None),
            Some(url) => self.target(url).context("wakeup_url").map(Some),
            None => self.database().map(Some),
        }
    }

    fn target(&self, url: &str) -> Result<Target> {
        let environment = if self.is_database_private { Environment::default() } else { Environment::of_process() };
        Ok(Target::new(url, &environment)?)
    }
}

pub(crate) struct Warning {
    pub(crate) code: &'static str,
    pub(crate) problem: &'static str,
    pub(crate) remedy: &'static str,
}

/// What the receiver of `alert_webhook` expects.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertFormat {
    Freshq,
    Slack,
    Alertmanager,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum StartMode {
    New,
    All,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HttpConfig {
    pub(crate) max_connections: usize,
    pub(crate) max_parked_pops: usize,
    /// For each of the engine's purposes: pushes, replies and so on.
    pub(crate) buffer_mb: usize,
    /// For a request's head, which also ends an idle connection, for its body, and for a reply that is not being read.
    #[serde(with = "humantime_serde")]
    pub(crate) read_timeout: Duration,
}

impl Default for HttpConfig {
    fn default() -> Self {
        // Many balancers keep an idle connection for 60 s, and fail a request if the broker closes it just then.
        let read_timeout = Duration::from_secs(75);
        Self { max_connections: 20_000, max_parked_pops: 15_000, buffer_mb: 128, read_timeout }
    }
}

impl HttpConfig {
    fn check(&self) -> Result<()> {
        ensure!((1..=1_000_000).contains(&self.max_connections), "http.max_connections must be from 1 to a million");
        ensure!(self.max_parked_pops <= 1_000_000, "http.max_parked_pops must be at most a million");
        ensure!((64..=65_536).contains(&self.buffer_mb), "http.buffer_mb must be from 64, the largest body, to 65536");
        check_period("http.read_timeout", self.read_timeout)
    }
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct UpkeepConfig {
    #[serde(with = "humantime_serde")]
    pub(crate) retention_every: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) statistics_every: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) history_every: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) history_kept: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) dedup_purge_every: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) idle_partitions_every: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) idle_partitions_kept: Duration,
    /// The `rates` and `sizes` lines.
    #[serde(with = "humantime_serde")]
    pub(crate) log_every: Duration,
}

impl Default for UpkeepConfig {
    fn default() -> Self {
        Self {
            retention_every: Duration::from_secs(5),
            statistics_every: Duration::from_secs(10),
            history_every: Duration::from_secs(60),
            history_kept: Duration::from_hours(7 * 24),
            dedup_purge_every: Duration::from_secs(10),
            idle_partitions_every: Duration::from_secs(60),
            idle_partitions_kept: Duration::from_hours(30 * 24),
            log_every: Duration::from_secs(10),
        }
    }
}

impl UpkeepConfig {
    fn check(&self) -> Result<()> {
        check_period("upkeep.retention_every", self.retention_every)?;
        check_period("upkeep.statistics_every", self.statistics_every)?;
        check_period("upkeep.history_every", self.history_every)?;
        check_period("upkeep.history_kept", self.history_kept)?;
        check_period("upkeep.dedup_purge_every", self.dedup_purge_every)?;
        check_period("upkeep.idle_partitions_every", self.idle_partitions_every)?;
        check_period("upkeep.idle_partitions_kept", self.idle_partitions_kept)?;
        check_period("upkeep.log_every", self.log_every)
    }
}

fn check_period(name: &str, period: Duration) -> Result<()> {
    let allowed = Duration::from_millis(10)..=Duration::from_hours(10 * 366 * 24);
    ensure!(allowed.contains(&period), "{name} must be from 10 ms to 10 years");
    Ok(())
}

/// A rate limit on pushed messages.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limit {
    /// Left out, each tenant has this limit to itself.
    pub(crate) tenant: Option<Uuid>,
    /// Left out, the tenant's queues share the limit. With `*`, each has it to itself.
    pub(crate) queue: Option<String>,
    /// Whether all brokers share it. Otherwise each has it to itself.
    #[serde(default)]
    pub(crate) shared: bool,
    refill_per_second: f64,
    max_tokens: Option<u64>,
    ring_capacity: Option<usize>,
    #[serde(default, with = "humantime_serde")]
    max_wait: Option<Duration>,
    failure_threshold: Option<f64>,
    #[serde(default, with = "humantime_serde")]
    recovery_timeout: Option<Duration>,
    half_open_probes: Option<u16>,
}

impl Limit {
    pub(crate) fn settings(&self) -> Settings {
        let library = Settings::default();
        Settings {
            refill_per_second: self.refill_per_second,
            max_tokens: self.max_tokens.unwrap_or(((2.0 * self.refill_per_second) as u64).clamp(1, 1_000_000_000)),
            ring_capacity: self.ring_capacity.unwrap_or(library.ring_capacity),
            max_wait: self.max_wait.unwrap_or(Duration::from_secs(1)),
            failure_threshold: self.failure_threshold.unwrap_or(library.failure_threshold),
            // A breaker that stayed open for long would leave healthy workers idle.
            recovery_timeout: self.recovery_timeout.unwrap_or(Duration::from_millis(500)),
            half_open_probes: self.half_open_probes.unwrap_or(library.half_open_probes),
        }
    }
}
