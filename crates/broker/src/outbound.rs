//! The broker as a client, of a webhook or an identity provider.

use reqwest::{Client, ClientBuilder};

/// A machine may have no certificate authorities, and plain HTTP must work there too.
pub(crate) fn client(settings: impl Fn(ClientBuilder) -> ClientBuilder) -> reqwest::Result<Client> {
    settings(Client::builder()).build().or_else(|_| settings(Client::builder()).tls_certs_only([]).build())
}

/// With its causes, and without its URL, which may be a secret.
pub(crate) fn describe(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::from(error.without_url()))
}
