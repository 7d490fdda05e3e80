//! Every setting of a broker, as the config file spells it.

mod http;
mod limit;
mod period;
mod upkeep;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use freshq_store::{Environment, Target};
use serde::Deserialize;

use self::http::HttpConfig;
pub(crate) use self::limit::Limit;
pub(crate) use self::upkeep::UpkeepConfig;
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
