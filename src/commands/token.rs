use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use freshq_broker::{AccessKey, Config, Role, mint_access_key, mint_token};
use uuid::Uuid;

use crate::{input, output, units};

/// Make a token for a broker with authentication on
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  freshq token --config freshq.toml --role write-only --subject checkout --expires-in 30d\n  \
                  export $(freshq token --sqs --role read-write)"
)]
pub(crate) struct Token {
    /// write-only, read-only, read-write or admin
    #[arg(long, value_parser = role)]
    role: Role,
    /// Make an access key and its secret for SQS clients, as the two variables that they read
    #[arg(long, conflicts_with = "private_key")]
    sqs: bool,
    /// Comes back as producerSub on the messages that the token pushes
    #[arg(long)]
    subject: Option<String>,
    /// [default: the default tenant]
    #[arg(long)]
    tenant: Option<Uuid>,
    #[arg(long, default_value = "30d", value_parser = units::duration)]
    expires_in: Duration,
    /// The broker's config file, for its [auth] table
    #[arg(long, env = "FRESHQ_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The broker's HMAC secret
    #[arg(long, env = "FRESHQ_AUTH_SECRET", hide_env_values = true, value_name = "SECRET")]
    auth_secret: Option<String>,
    /// A PEM file, if the broker checks tokens with a public key
    #[arg(long, value_name = "FILE")]
    private_key: Option<PathBuf>,
}

fn role(name: &str) -> Result<Role, serde_json::Error> {
    serde_json::from_value(name.into())
}

impl Token {
    pub(crate) fn run(self) -> Result<()> {
        let mut config: Config = self.config.as_deref().map(input::toml).transpose()?.unwrap_or_default();
        if let Some(secret) = self.auth_secret {
            config.auth.get_or_insert_default().secret = Some(secret);
        }
        let auth = config
            .auth
            .context("there is no key to sign with: pass --auth-secret, or a --config with an [auth] table")?;
        if self.sqs {
            let AccessKey { key, secret } =
                mint_access_key(&auth, self.role, self.subject.as_deref(), self.tenant, self.expires_in)?;
            return output::print(format!("AWS_ACCESS_KEY_ID={key}\nAWS_SECRET_ACCESS_KEY={secret}"));
        }
        let private_key = self.private_key.as_deref().map(input::text).transpose()?;
        let private_key = private_key.as_deref().map(str::as_bytes);
        output::print(mint_token(&auth, private_key, self.role, self.subject.as_deref(), self.tenant, self.expires_in)?)
    }
}
