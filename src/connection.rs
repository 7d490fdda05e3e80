use std::path::PathBuf;

use anyhow::Context;
use freshq_client::Client;
use reqwest::Certificate;
use reqwest::header::{AUTHORIZATION, HeaderMap};
use uuid::Uuid;

use crate::output::Output;
use crate::{environment, input};

// The flags of every command that asks a broker and prints its answer.
#[derive(clap::Args)]
pub(crate) struct Common {
    #[command(flatten)]
    pub(crate) output: Output,
    #[command(flatten)]
    pub(crate) connection: Connection,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// The broker, or several with commas between
    #[arg(long, env = "FRESHQ_URL", default_value = "http://127.0.0.1:6632")]
    url: String,
    /// A token from `freshq token`, if the broker asks for one
    #[arg(long, env = "FRESHQ_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The tenant, on a broker with tenants and without tokens
    #[arg(long, env = "FRESHQ_TENANT")]
    tenant: Option<Uuid>,
    /// A PEM file with the authority of the broker's certificate, if that is a private one
    #[arg(long, env = "FRESHQ_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

impl Connection {
    /// The variables that give another program the same connection.
    pub(crate) fn environment(&self) -> impl Iterator<Item = (&'static str, String)> {
        let variables = [
            ("FRESHQ_URL", Some(self.url.clone())),
            ("FRESHQ_TOKEN", self.token.clone()),
            ("FRESHQ_TENANT", self.tenant.map(|tenant| tenant.to_string())),
            ("FRESHQ_CA_CERT", self.ca_cert.as_ref().map(|path| path.display().to_string())),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }

    /// The first broker's URL.
    pub(crate) fn endpoint(&self) -> &str {
        self.url.split(',').next().unwrap_or_default().trim()
    }

    /// For requests that `Client` does not make, with the same token and tenant.
    pub(crate) fn plain_http(&self) -> anyhow::Result<reqwest::Client> {
        let mut headers = HeaderMap::new();
        if let Some(token) = &self.token {
            headers.insert(AUTHORIZATION, format!("Bearer {}", token.trim()).parse()?);
        }
        if let Some(tenant) = self.tenant {
            headers.insert("x-queen-tenant", tenant.to_string().parse()?);
        }
        let client = reqwest::Client::builder().no_proxy().default_headers(headers);
        let client = match &self.ca_cert {
            Some(path) => client.tls_certs_only(Certificate::from_pem_bundle(input::text(path)?.as_bytes())?),
            None if self.endpoint().starts_with("https") => client,
            // Plain HTTP must work on a machine that has no authorities.
            None => client.tls_certs_only([]),
        };
        Ok(client.build()?)
    }

    pub(crate) fn client(&self) -> anyhow::Result<Client> {
        // A command that is meant for one tenant must not go to the default one.
        if self.tenant.is_none() && self.token.is_none() {
            environment::refuse_if_empty("FRESHQ_TENANT")?;
        }
        let mut client = Client::new(&self.url)?;
        if let Some(token) = &self.token {
            client = client.with_token(token)?;
        }
        if let Some(path) = &self.ca_cert {
            let trusting = client.with_ca_certificates(input::text(path)?.as_bytes());
            client = trusting.with_context(|| format!("--ca-cert {}", path.display()))?;
        }
        Ok(self.tenant.into_iter().fold(client, Client::with_tenant))
    }
}
