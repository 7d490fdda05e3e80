//! Opens a connection to the first host that takes one.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use freshq_engine::storage::{StorageError, StorageResult};
use tokio::net::lookup_host;
use tokio::time::timeout;
use tokio_postgres::config::{Config, SslMode, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::environment::Environment;
use super::hosts::Host;
use super::parameters::Parameters;
use super::password_file;
use super::tls::Tls;
use crate::database::error::with_causes;

/// For a host to accept a connection and, if there is another to go on to, for logging in as well.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For logging in at the only host, which may first have to wake a database that sleeps.
const ONLY_HOST_TIMEOUT: Duration = Duration::from_secs(8);

/// A parameter that the driver reads as libpq does, under the driver's name.
struct ForDriver {
    key: &'static str,
    name: &'static str,
    default: Option<&'static str>,
}

/// With these keepalives, the operating system notices within half a minute that the other end has vanished, even in
/// the middle of a slow statement.
const FOR_DRIVER: [ForDriver; 13] = {
    const fn same(key: &'static str, default: Option<&'static str>) -> ForDriver {
        ForDriver { key, name: key, default }
    }
    [
        same("user", None),
        same("password", None),
        same("dbname", None),
        same("options", None),
        same("application_name", Some("freshq")),
        same("connect_timeout", None),
        same("channel_binding", None),
        same("sslnegotiation", None),
        same("tcp_user_timeout", None),
        same("keepalives", None),
        same("keepalives_idle", Some("10")),
        same("keepalives_interval", Some("3")),
        ForDriver { key: "keepalives_count", name: "keepalives_retries", default: Some("4") },
    ]
};

/// A database, and how to log in there.
pub struct Target {
    /// All but the host, its TLS and a password from the file.
    config: Config,
    hosts: Vec<Host>,
    tls: Tls,
    password_file: Option<PathBuf>,
    /// For each address of each host.
    time_limit: Duration,
    picks_host_at_random: bool,
    /// It is tried first, so that one which is silent delays only the first connection.
    last_good_host: AtomicUsize,
}

pub(crate) struct Opened {
    pub(crate) client: Client,
    /// The client works only while this is polled.
    pub(crate) driver: tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>,
    /// For the further connection that cancels a statement.
    pub(crate) tls: MakeRustlsConnect,
}

impl Target {
    /// Says what is wrong with a connection string, without connecting and without repeating it.
    pub fn new(text: &str, environment: &Environment) -> StorageResult<Self> {
        let invalid = |cause| StorageError::Setup(format!("the database URL is not valid: {cause}"));
        Self::read(text, environment).map_err(invalid)
    }

    fn read(text: &str, environment: &Environment) -> Result<Self, String> {
        let parameters = Parameters::read(text, environment)?;
        let hosts = Host::list(&parameters)?;
        let tls = if hosts.iter().all(Host::is_socket) { Tls::off() } else { Tls::new(&parameters, environment)? };
        tls.connector()?;

        let mut config = driver_config(&parameters)?;
        if hosts.len() > 1 || parameters.get("target_session_attrs").is_some_and(|wanted| wanted != "any") {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        let given_timeout = config.get_connect_timeout().copied();
        config.connect_timeout(given_timeout.unwrap_or(CONNECT_TIMEOUT));
        let password_file = parameters.path("passfile").or_else(|| environment.file_at_home(".pgpass"));
        Ok(Self {
            password_file: password_file.filter(|_| config.get_password().is_none()),
            time_limit: given_timeout.unwrap_or(if hosts.len() > 1 { CONNECT_TIMEOUT } else { ONLY_HOST_TIMEOUT }),
            picks_host_at_random: parameters.get("load_balance_hosts") == Some("random"),
            last_good_host: AtomicUsize::new(0),
            config,
            hosts,
            tls,
        })
    }

    /// How long [`connect`](Self::connect) takes if all hosts are silent.
    pub(crate) fn longest_connect(&self) -> Duration {
        self.time_limit.saturating_mul(self.hosts.len() as u32)
    }

    pub(crate) async fn connect(&self) -> StorageResult<Opened> {
        let count = self.hosts.len();
        let first =
            if self.picks_host_at_random { fastrand::usize(..count) } else { self.last_good_host.load(Relaxed) };
        let mut failures = Vec::new();
        for index in (first..count).chain(0..first) {
            match self.connect_to(&self.hosts[index]).await {
                Ok(opened) => {
                    self.last_good_host.store(index, Relaxed);
                    return Ok(opened);
                }
                Err(cause) => failures.push(format!("{}: {cause}", self.hosts[index])),
            }
        }
        Err(StorageError::Unreachable(failures.join("; ")))
    }

    async fn connect_to(&self, host: &Host) -> Result<Opened, String> {
        let mut config = self.config.clone();
        config.host(&host.name).port(host.port);
        // The server may ask for no password, so a file that does not count is only worth a word if logging in fails.
        let mut remark = String::new();
        match self.password_from_file(host) {
            Ok(Some(password)) => _ = config.password(password),
            Ok(None) => {}
            Err(problem) => remark = format!(" ({problem})"),
        }
        let outcome = match host.is_socket() {
            true => self.log_in(config, &Tls::off()).await,
            false => self.log_in_at_any_address(host, &config).await,
        };
        outcome.map_err(|cause| cause + &remark)
    }

    /// The file is read each time, since a short-lived password may be renewed there.
    fn password_from_file(&self, host: &Host) -> Result<Option<String>, String> {
        let Some(path) = &self.password_file else { return Ok(None) };
        let user = self.config.get_user().unwrap_or_default();
        let database = self.config.get_dbname().unwrap_or(user);
        password_file::look_up(path, [host.name_in_password_file(), &host.port.to_string(), database, user])
    }

    async fn log_in_at_any_address(&self, host: &Host, config: &Config) -> Result<Opened, String> {
        let mut causes = Vec::new();
        for address in self.addresses(host).await? {
            let mut config = config.clone();
            config.hostaddr(address);
            match self.log_in(config, &self.tls).await {
                Ok(opened) => return Ok(opened),
                Err(cause) => causes.push(cause),
            }
        }
        causes.dedup();
        Err(causes.join(", and "))
    }

    async fn addresses(&self, host: &Host) -> Result<Vec<IpAddr>, String> {
        if let Some(address) = host.address {
            return Ok(vec![address]);
        }
        let found = self.in_time(lookup_host((host.name.as_str(), host.port))).await?;
        Ok(found.map_err(|error| error.to_string())?.map(|address| address.ip()).collect())
    }

    async fn log_in(&self, mut config: Config, settings: &Tls) -> Result<Opened, String> {
        let tls = settings.connector()?;
        let mut outcome = self.in_time(config.ssl_mode(settings.mode).connect(tls.clone())).await?;
        // The server's pg_hba.conf may let this client in only without TLS.
        let code = outcome.as_ref().err().and_then(tokio_postgres::Error::code);
        if settings.mode == SslMode::Prefer && code == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) {
            let plain = self.in_time(config.ssl_mode(SslMode::Disable).connect(tls.clone())).await?;
            outcome = plain.or(outcome);
        }
        let (client, driver) = outcome.map_err(|error| with_causes(&error))?;
        Ok(Opened { client, driver, tls })
    }

    async fn in_time<T>(&self, step: impl Future<Output = T>) -> Result<T, String> {
        timeout(self.time_limit, step).await.map_err(|_| format!("no answer within {} s", self.time_limit.as_secs()))
    }
}

fn driver_config(parameters: &Parameters) -> Result<Config, String> {
    let pair = |one: &ForDriver| {
        let value = parameters.get(one.key).or(one.default)?;
        Some(format!("{}='{}' ", one.name, value.replace('\\', r"\\").replace('\'', r"\'")))
    };
    let text = String::from_iter(FOR_DRIVER.iter().filter_map(pair));
    let mut config: Config = text.parse().map_err(|error| with_causes(&error))?;
    if config.get_user().is_none() {
        config.user(whoami::username().map_err(|_| "it names no user")?);
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Target, String> {
        Target::read(text, &Environment::default())
    }

    #[test]
    fn the_strings_that_providers_hand_out_are_taken() {
        let neon = "postgresql://u:p@ep-a-1.eu-central-1.aws.neon.tech/neondb?sslmode=require&channel_binding=require\
            &options=endpoint%3Dep-a-1";
        assert_eq!(read(neon).unwrap().config.get_options(), Some("endpoint=ep-a-1"));
        let supabase =
            "postgres://postgres.ref:p@aws-0.pooler.supabase.com:6543/postgres?pgbouncer=true&supa=base-pooler.x";
        assert_eq!(read(supabase).unwrap().hosts[0].port, 6543);
        let azure = "host=a.postgres.database.azure.com port=5432 dbname=postgres user=u@a password=p sslmode=require";
        assert_eq!(read(azure).unwrap().config.get_user(), Some("u@a"));
        let cloud_sql = read("postgresql://u:p@/db?host=/cloudsql/project:region:instance&sslmode=verify-ca").unwrap();
        assert!(cloud_sql.hosts[0].is_socket() && cloud_sql.hosts[0].name.ends_with(":instance"));
        let rds = read("host=a.rds.amazonaws.com user=u password='a:5432/?Action=connect&X-Amz-Date=1%2F\\''").unwrap();
        assert_eq!(rds.config.get_password(), Some(&b"a:5432/?Action=connect&X-Amz-Date=1%2F'"[..]));
    }

    #[test]
    fn the_systems_authorities_never_go_with_plain_text() {
        for query in ["", "&sslmode=prefer", "&sslmode=require"] {
            let parameters =
                Parameters::read(&format!("postgres://h?sslrootcert=system{query}"), &Environment::default());
            assert_eq!(Tls::new(&parameters.unwrap(), &Environment::default()).unwrap().mode, SslMode::Require);
        }
        assert!(read("postgres://h?sslrootcert=system&sslmode=disable").is_err());
    }
}
