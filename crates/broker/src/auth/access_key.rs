//! Access keys, for clients that sign their requests as AWS's do.
//!
//! A key spells out what a token would claim, with a tag that only the broker's secret can make. Its own secret is
//! derived from the two. So nothing is stored, and every broker with the same settings accepts it.

use std::time::Duration;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use jsonwebtoken::get_current_timestamp;
use serde::Deserialize;
use sha2::Sha256;
use uuid::Uuid;

use super::caller::{Caller, Role};
use super::settings::AuthConfig;

const PREFIX: &str = "FQ";
const TAG_BYTES: usize = 12;
const SECRET_BYTES: usize = 20;

/// Both are safe in a URL.
pub struct AccessKey {
    pub key: String,
    pub secret: String,
}

/// A key holds them as a JSON array, which keeps it short. So the order of the fields must stay.
#[derive(Deserialize)]
struct Claims {
    role: Role,
    /// In seconds since 1970.
    expires_at: u64,
    tenant: Option<Uuid>,
    subject: Option<String>,
}

pub(crate) struct KeyHolder {
    pub(crate) caller: Caller,
    pub(crate) secret: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum KeyRefusal {
    #[error("the access key was not made for this broker; make one with: freshq token --sqs")]
    Unknown,
    #[error("the access key has expired")]
    Expired,
}

/// Makes and checks the keys of one deployment.
pub(crate) struct AccessKeys(Hmac<Sha256>);

/// Makes a key that a broker with these settings accepts.
pub fn mint_access_key(
    auth: &AuthConfig,
    role: Role,
    subject: Option<&str>,
    tenant: Option<Uuid>,
    lifetime: Duration,
) -> anyhow::Result<AccessKey> {
    let keys = AccessKeys::new(auth)?.context("an access key needs a shared secret: set auth.access_key_secret")?;
    let expires_at = get_current_timestamp().saturating_add(lifetime.as_secs());
    Ok(keys.mint(&Claims { role, expires_at, tenant, subject: subject.map(str::to_owned) }))
}

impl AccessKeys {
    /// None if tokens are checked with a public key, and no secret is set for access keys.
    pub(super) fn new(auth: &AuthConfig) -> anyhow::Result<Option<Self>> {
        let secret = match &auth.access_key_secret {
            Some(secret) => secret.trim().as_bytes().to_vec(),
            None if auth.is_hmac() => auth.key_bytes()?,
            None => return Ok(None),
        };
        ensure!(secret.len() >= 16, "auth.access_key_secret must be at least 16 bytes");
        // As with tokens, deployments that share a secret are told apart by their issuer and audience.
        let deployment = serde_json::to_vec(&("freshq access key", &auth.issuer, &auth.audience))?;
        Ok(Some(Self(hmac_sha256(&secret).chain_update(deployment))))
    }

    fn mint(&self, Claims { role, expires_at, tenant, subject }: &Claims) -> AccessKey {
        let claims = serde_json::to_vec(&(role, expires_at, tenant, subject)).expect("they are plain values");
        let tag = self.mac("tag", &claims).finalize().into_bytes();
        let key = format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode([&tag[..TAG_BYTES], &claims].concat()));
        AccessKey { key, secret: self.secret_of(&claims) }
    }

    /// The caller is proven only by a signature with the secret. `now` is in seconds since 1970.
    pub(crate) fn holder(&self, key: &str, now: u64) -> Result<KeyHolder, KeyRefusal> {
        let bytes = key.strip_prefix(PREFIX).and_then(|encoded| BASE64_URL_SAFE_NO_PAD.decode(encoded).ok());
        let (tag, claims) =
            bytes.as_ref().and_then(|bytes| bytes.split_at_checked(TAG_BYTES)).ok_or(KeyRefusal::Unknown)?;
        self.mac("tag", claims).verify_truncated_left(tag).map_err(|_| KeyRefusal::Unknown)?;
        let Claims { role, expires_at, tenant, subject } =
            serde_json::from_slice(claims).map_err(|_| KeyRefusal::Unknown)?;
        if now > expires_at {
            return Err(KeyRefusal::Expired);
        }
        Ok(KeyHolder { caller: Caller::with_token(tenant, subject, vec![role]), secret: self.secret_of(claims) })
    }

    fn secret_of(&self, claims: &[u8]) -> String {
        hex::encode(&self.mac("secret", claims).finalize().into_bytes()[..SECRET_BYTES])
    }

    fn mac(&self, purpose: &str, claims: &[u8]) -> Hmac<Sha256> {
        self.0.clone().chain_update(purpose).chain_update(claims)
    }
}

pub(crate) fn hmac_sha256(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(secret: &str, audience: Option<&str>) -> AccessKeys {
        let auth = AuthConfig {
            secret: Some(secret.to_owned()),
            audience: audience.map(str::to_owned),
            ..AuthConfig::default()
        };
        AccessKeys::new(&auth).unwrap().unwrap()
    }

    #[test]
    fn a_key_is_accepted_only_unchanged_in_time_and_by_its_own_deployment() {
        let own = keys("0123456789abcdef", None);
        let claims = Claims {
            role: Role::WriteOnly,
            expires_at: 100,
            tenant: Some(Uuid::max()),
            subject: Some("a/b:c@é".into()),
        };
        let AccessKey { key, secret } = own.mint(&claims);
        assert!(key.chars().chain(secret.chars()).all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)));

        let holder = own.holder(&key, 100).unwrap();
        assert_eq!((holder.secret, holder.caller.tenant), (secret, Uuid::max()));
        assert!(holder.caller.has(Role::WriteOnly) && !holder.caller.has(Role::ReadOnly));
        assert_eq!(own.holder(&key, 101).err(), Some(KeyRefusal::Expired));

        for other in [keys("0123456789abcdeF", None), keys("0123456789abcdef", Some("staging"))] {
            assert_eq!(other.holder(&key, 0).err(), Some(KeyRefusal::Unknown));
        }
        for place in 0..key.len() {
            let mut changed = key.clone();
            changed.replace_range(place..=place, if &key[place..=place] == "A" { "B" } else { "A" });
            assert_eq!(own.holder(&changed, 0).err(), Some(KeyRefusal::Unknown));
            assert_eq!(own.holder(&key[..place], 0).err(), Some(KeyRefusal::Unknown));
        }
    }
}
