//! The keys that an identity provider publishes as a JWKS. One loop fetches them, for all requests.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::outbound;

const FETCH_EVERY: Duration = Duration::from_secs(300);
/// However many tokens name unknown keys, the provider is left alone for this long after each fetch.
const SHORTEST_GAP: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct PublishedKeys {
    url: reqwest::Url,
    client: reqwest::Client,
    latest: watch::Sender<Fetched>,
    wanted: Notify,
}

struct Fetched {
    began_at: Instant,
    has_failed: bool,
    /// Those of the last fetch that succeeded.
    keys: Arc<[Key]>,
}

pub(super) struct Key {
    pub(super) id: Option<String>,
    pub(super) key: DecodingKey,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

impl PublishedKeys {
    pub(super) fn new(url: &str) -> anyhow::Result<Self> {
        Ok(Self {
            url: url.parse().context("auth.jwks_url")?,
            client: outbound::client(|client| client.timeout(FETCH_TIMEOUT))?,
            latest: watch::Sender::new(Fetched { began_at: Instant::now(), has_failed: false, keys: Arc::default() }),
            wanted: Notify::new(),
        })
    }

    pub(super) fn known(&self) -> Arc<[Key]> {
        self.latest.borrow().keys.clone()
    }

    /// Those of a fetch that began after the call, or none if that has failed.
    pub(super) async fn newest(&self) -> Option<Arc<[Key]>> {
        let asked_at = Instant::now();
        self.wanted.notify_one();
        let mut latest = self.latest.subscribe();
        let fetched = latest.wait_for(|fetched| fetched.began_at >= asked_at).await.ok()?;
        (!fetched.has_failed).then(|| fetched.keys.clone())
    }

    pub(super) async fn keep_fetching(&self) {
        loop {
            let _ = timeout(FETCH_EVERY, self.wanted.notified()).await;
            if let Err(error) = self.fetch().await {
                tracing::warn!(%error, "keeping the keys that were fetched before");
            }
            sleep(SHORTEST_GAP).await;
        }
    }

    pub(super) async fn fetch(&self) -> anyhow::Result<()> {
        let began_at = Instant::now();
        let outcome = self.download().await;
        let keys = outcome.as_ref().map_or_else(|_| self.known(), Arc::clone);
        self.latest.send_replace(Fetched { began_at, has_failed: outcome.is_err(), keys });
        outcome.map(drop).map_err(|error| anyhow!("auth.jwks_url: {}", outbound::describe(error)))
    }

    async fn download(&self) -> reqwest::Result<Arc<[Key]>> {
        let set: KeySet = self.client.get(self.url.clone()).send().await?.error_for_status()?.json().await?;
        Ok(set.keys.iter().filter_map(signing_key).collect())
    }
}

/// A set may also hold keys for encryption, and keys of kinds that are not known here.
fn signing_key(published: &Value) -> Option<Key> {
    let jwk = Jwk::deserialize(published).ok()?;
    let is_for_signing = jwk.common.public_key_use != Some(PublicKeyUse::Encryption);
    let key = DecodingKey::from_jwk(&jwk).ok().filter(|_| is_for_signing)?;
    Some(Key { id: jwk.common.key_id, key })
}
