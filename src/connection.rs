use freshq_client::Client;
use reqwest::header::{AUTHORIZATION, HeaderMap};
use uuid::Uuid;

use crate::output::Output;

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
}

impl Connection {
    /// The variables that give another program the same connection.
    pub(crate) fn environment(&self) -> impl Iterator<Item = (&'static str, String)> {
        let values = [Some(self.url.clone()), self.token.clone(), self.tenant.map(|tenant| tenant.to_string())];
        ["FRESHQ_URL", "FRESHQ_TOKEN", "FRESHQ_TENANT"]
            .into_iter()
            .zip(values)
            .filter_map(|(name, value)| Some((name, value?)))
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
        Ok(reqwest::Client::builder().no_proxy().default_headers(headers).build()?)
    }

    pub(crate) fn client(&self) -> anyhow::Result<Client> {
        let mut client = Client::new(&self.url)?;
        if let Some(token) = &self.token {
            client = client.with_token(token)?;
        }
        Ok(self.tenant.into_iter().fold(client, Client::with_tenant))
    }
}
