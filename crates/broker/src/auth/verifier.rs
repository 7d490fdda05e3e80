//! Checks tokens.

use std::fmt::Display;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, JwkSet};
use jsonwebtoken::{Algorithm, DecodingKey, Validation, get_current_timestamp};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::access_key::AccessKeys;
use super::caller::{Caller, Role};
use super::settings::AuthConfig;
use crate::error::{Error, Result};

const SKEW_SECONDS: u64 = 30;
/// Published keys are fetched again at the first age, or at the second if a token names an unknown key.
const KEYS_KEPT: Duration = Duration::from_secs(300);
const KEYS_KEPT_WITHOUT_MATCH: Duration = Duration::from_secs(5);

type Claims = Map<String, Value>;

pub(crate) struct Verifier {
    validation: Validation,
    tenant_claim: String,
    keys: Keys,
    /// None if there is no secret to derive them from.
    pub(crate) access_keys: Option<AccessKeys>,
}

enum Keys {
    Fixed(DecodingKey),
    Published(PublishedKeys),
}

struct PublishedKeys {
    url: reqwest::Url,
    keys: Mutex<Vec<Jwk>>,
    asked_at: Mutex<Instant>,
}

impl Verifier {
    pub(crate) fn new(auth: &AuthConfig) -> anyhow::Result<Self> {
        let sources = [auth.secret.is_some(), auth.key_file.is_some(), auth.jwks_url.is_some()];
        let source_count = sources.iter().filter(|is_given| **is_given).count();
        ensure!(source_count == 1, "auth needs exactly one of secret, key_file and jwks_url");
        let keys = match &auth.jwks_url {
            Some(url) => {
                ensure!(!auth.is_hmac(), "auth.algorithm: jwks_url is for public keys, such as RS256 or EdDSA");
                let url = url.parse().context("auth.jwks_url")?;
                Keys::Published(PublishedKeys { url, keys: Mutex::default(), asked_at: Mutex::new(Instant::now()) })
            }
            None => Keys::Fixed(fixed_key(auth)?),
        };
        Ok(Self {
            validation: validation(auth),
            tenant_claim: auth.tenant_claim().to_owned(),
            keys,
            access_keys: AccessKeys::new(auth)?,
        })
    }

    pub(crate) async fn fetch_keys(&self) -> anyhow::Result<()> {
        match &self.keys {
            Keys::Published(published) => published.fetch().await,
            Keys::Fixed(_) => Ok(()),
        }
    }

    pub(crate) async fn verify(&self, authorization: &str) -> Result<Caller> {
        let token = match authorization.trim().split_once(' ') {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim(),
            _ => authorization.trim(),
        };
        let decoded = match &self.keys {
            Keys::Fixed(key) => jsonwebtoken::decode::<Claims>(token, key, &self.validation),
            Keys::Published(published) => {
                let key = Box::pin(published.key_for(token)).await?;
                jsonwebtoken::decode(token, &key, &self.validation)
            }
        };
        self.caller(&decoded.map_err(refuse_in_words)?.claims)
    }

    fn caller(&self, claims: &Claims) -> Result<Caller> {
        let issued_at = claims.get("iat").and_then(Value::as_f64);
        if issued_at.is_some_and(|at| at > (get_current_timestamp() + SKEW_SECONDS) as f64) {
            return Err(refuse("it was issued in the future"));
        }
        let tenant = claims.get(&self.tenant_claim).map(Uuid::deserialize).transpose();
        let tenant = tenant.map_err(|_| refuse(format!("its {} claim is not a UUID", self.tenant_claim)))?;
        let subject = claims.get("sub").and_then(Value::as_str).map(str::to_owned);
        let listed = claims.get("roles").and_then(Value::as_array).into_iter().flatten();
        let roles = listed.chain(claims.get("role")).filter_map(|role| Role::deserialize(role).ok());
        Ok(Caller::with_token(tenant, subject, roles.collect()))
    }
}

impl PublishedKeys {
    async fn fetch(&self) -> anyhow::Result<()> {
        *self.asked_at.lock() = Instant::now();
        let fetch = async {
            let request = reqwest::Client::builder().build()?.get(self.url.clone()).timeout(Duration::from_secs(5));
            request.send().await?.error_for_status()?.json::<JwkSet>().await
        };
        let fetched = fetch.await.map_err(reqwest::Error::without_url).context("auth.jwks_url")?;
        *self.keys.lock() = fetched.keys;
        Ok(())
    }

    async fn key_for(&self, token: &str) -> Result<DecodingKey> {
        let id = jsonwebtoken::decode_header(token).map_err(refuse_in_words)?.kid;
        let find = || self.keys.lock().iter().find(|key| id.is_none() || key.common.key_id == id).cloned();
        let kept = if find().is_some() { KEYS_KEPT } else { KEYS_KEPT_WITHOUT_MATCH };
        let is_due = self.asked_at.lock().elapsed() > kept;
        if is_due && let Err(error) = self.fetch().await {
            tracing::warn!(error = format!("{error:#}"), "keeping the keys fetched before");
        }
        DecodingKey::from_jwk(&find().ok_or_else(|| refuse("its key is unknown"))?).map_err(refuse)
    }
}

fn fixed_key(auth: &AuthConfig) -> anyhow::Result<DecodingKey> {
    let bytes = auth.key_bytes()?;
    let key = match auth.algorithm() {
        _ if auth.is_hmac() => DecodingKey::from_secret(&bytes),
        Algorithm::EdDSA => DecodingKey::from_ed_pem(&bytes),
        Algorithm::ES256 | Algorithm::ES384 => DecodingKey::from_ec_pem(&bytes),
        _ => DecodingKey::from_rsa_pem(&bytes),
    };
    key.context("auth.key_file does not hold a key for auth.algorithm")
}

fn validation(auth: &AuthConfig) -> Validation {
    let mut validation = Validation::new(auth.algorithm());
    validation.required_spec_claims.clear();
    validation.leeway = SKEW_SECONDS;
    validation.validate_nbf = true;
    validation.validate_aud = auth.audience.is_some();
    if let Some(issuer) = &auth.issuer {
        validation.set_issuer(&[issuer]);
        validation.required_spec_claims.insert("iss".to_owned());
    }
    if let Some(audience) = &auth.audience {
        validation.set_audience(&[audience]);
        validation.required_spec_claims.insert("aud".to_owned());
    }
    validation
}

fn refuse_in_words(error: jsonwebtoken::errors::Error) -> Error {
    match error.kind() {
        ErrorKind::ExpiredSignature => refuse("it has expired"),
        ErrorKind::ImmatureSignature => refuse("its time has not come yet"),
        ErrorKind::InvalidSignature => refuse("it was not signed with this broker's key"),
        ErrorKind::InvalidAlgorithm => refuse("it was signed with another algorithm than this broker's"),
        ErrorKind::InvalidIssuer => refuse("it is from another issuer"),
        ErrorKind::InvalidAudience => refuse("it is for another audience"),
        ErrorKind::MissingRequiredClaim(claim) => refuse(format!("it lacks the claim {claim}")),
        _ => refuse("it is damaged, cut short, or no token at all"),
    }
}

fn refuse(cause: impl Display) -> Error {
    Error::Unauthenticated(format!("the token is not valid: {cause}"))
}
