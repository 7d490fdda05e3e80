//! Who is calling, and what they may do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, get_current_timestamp};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::config::{AuthConfig, Config};
use crate::error::{Error, Result};

pub(crate) const DEFAULT_TENANT: Uuid = Uuid::from_u128(1);
const SKEW_SECONDS: u64 = 30;
/// Published keys are fetched again at this age, or at the shorter one when a token names an unknown key.
const KEYS_KEPT: [Duration; 2] = [Duration::from_secs(300), Duration::from_secs(5)];

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    WriteOnly,
    ReadOnly,
    ReadWrite,
    Admin,
}

impl Role {
    pub fn name(self) -> &'static str {
        ["write-only", "read-only", "read-write", "admin"][self as usize]
    }

    /// Each bit is a right: to push, to read, to consume and configure, and to delete.
    fn rights(self) -> u8 {
        [0b0001, 0b0010, 0b0111, 0b1111][self as usize]
    }
}

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) tenant: Uuid,
    pub(crate) subject: Option<String>,
    /// Sees every tenant in metrics and findings.
    pub(crate) is_operator: bool,
    rights: u8,
}

impl Caller {
    /// Anyone, while authentication is off.
    pub(crate) fn trusted(tenant: Option<Uuid>) -> Self {
        Self { tenant: tenant.unwrap_or(DEFAULT_TENANT), subject: None, is_operator: tenant.is_none(), rights: u8::MAX }
    }

    /// Someone without a token, while it is on.
    pub(crate) fn stranger() -> Self {
        Self { tenant: Uuid::nil(), subject: None, is_operator: false, rights: 0 }
    }

    pub(crate) fn has(&self, role: Role) -> bool {
        self.rights & role.rights() == role.rights()
    }

    pub(crate) fn sees(&self, tenant: Uuid) -> bool {
        self.is_operator || (self.tenant == tenant && self.has(Role::ReadOnly))
    }
}

pub(crate) struct Verifier {
    validation: Validation,
    tenant_claim: String,
    keys: Keys,
}

enum Keys {
    Fixed(DecodingKey),
    Published { url: reqwest::Url, fetched: Mutex<(Instant, Arc<JwkSet>)> },
}

impl AuthConfig {
    fn algorithm(&self) -> Algorithm {
        self.algorithm.unwrap_or(if self.jwks_url.is_some() { Algorithm::RS256 } else { Algorithm::HS256 })
    }

    fn is_hmac(&self) -> bool {
        matches!(self.algorithm(), Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512)
    }

    fn key_bytes(&self) -> anyhow::Result<Vec<u8>> {
        let bytes = match (&self.secret, &self.key_file) {
            (_, Some(path)) => {
                std::fs::read(path).with_context(|| format!("auth.key_file: cannot read {}", path.display()))?
            }
            (Some(secret), None) if self.is_hmac() => secret.clone().into_bytes(),
            (None, None) => bail!("auth needs a secret or a key_file"),
            _ => bail!("auth.secret is for HS256, HS384 and HS512; other algorithms need auth.key_file"),
        };
        ensure!(!self.is_hmac() || bytes.trim_ascii().len() >= 16, "auth.secret must be at least 16 bytes");
        Ok(bytes.trim_ascii().to_vec())
    }

    fn tenant_claim(&self) -> &str {
        self.tenant_claim.as_deref().unwrap_or("tenant")
    }
}

impl Verifier {
    pub(crate) fn new(config: &Config) -> anyhow::Result<Option<Self>> {
        let Some(auth) = &config.auth else { return Ok(None) };
        let sources = [auth.secret.is_some(), auth.key_file.is_some(), auth.jwks_url.is_some()];
        ensure!(
            sources.iter().filter(|given| **given).count() == 1,
            "auth needs exactly one of secret, key_file and jwks_url"
        );
        let keys = match &auth.jwks_url {
            Some(url) => {
                ensure!(!auth.is_hmac(), "auth.algorithm: jwks_url is for public keys, such as RS256 or EdDSA");
                let fetched = Mutex::new((Instant::now(), Arc::new(JwkSet { keys: Vec::new() })));
                Keys::Published { url: url.parse().context("auth.jwks_url")?, fetched }
            }
            None => {
                let bytes = auth.key_bytes()?;
                let key = match auth.algorithm() {
                    _ if auth.is_hmac() => DecodingKey::from_secret(&bytes),
                    Algorithm::EdDSA => DecodingKey::from_ed_pem(&bytes),
                    Algorithm::ES256 | Algorithm::ES384 => DecodingKey::from_ec_pem(&bytes),
                    _ => DecodingKey::from_rsa_pem(&bytes),
                };
                Keys::Fixed(key.context("auth.key_file does not hold a key for auth.algorithm")?)
            }
        };
        let mut validation = Validation::new(auth.algorithm());
        validation.required_spec_claims.clear();
        (validation.leeway, validation.validate_nbf, validation.validate_aud) =
            (SKEW_SECONDS, true, auth.audience.is_some());
        if let Some(issuer) = &auth.issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".to_owned());
        }
        if let Some(audience) = &auth.audience {
            validation.set_audience(&[audience]);
            validation.required_spec_claims.insert("aud".to_owned());
        }
        Ok(Some(Self { validation, tenant_claim: auth.tenant_claim().to_owned(), keys }))
    }

    pub(crate) async fn fetch_keys(&self) -> anyhow::Result<()> {
        let Keys::Published { url, fetched } = &self.keys else { return Ok(()) };
        fetched.lock().0 = Instant::now();
        let request = reqwest::Client::new().get(url.clone()).timeout(Duration::from_secs(5));
        let keys = async { request.send().await?.error_for_status()?.json().await }.await;
        fetched.lock().1 = Arc::new(keys.map_err(reqwest::Error::without_url).context("auth.jwks_url")?);
        Ok(())
    }

    pub(crate) async fn verify(&self, authorization: &str) -> Result<Caller> {
        let refuse = |cause: &dyn std::fmt::Display| Error::Unauthenticated(format!("the token is not valid: {cause}"));
        let token = match authorization.trim().split_once(' ') {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim(),
            _ => authorization.trim(),
        };
        let decode = |key: &DecodingKey| jsonwebtoken::decode::<Map<String, Value>>(token, key, &self.validation);
        let claims = match &self.keys {
            Keys::Fixed(key) => decode(key),
            Keys::Published { fetched, .. } => {
                let id = jsonwebtoken::decode_header(token).map_err(|error| refuse(&error))?.kid;
                let find = || fetched.lock().1.keys.iter().find(|key| id.is_none() || key.common.key_id == id).cloned();
                let age = fetched.lock().0.elapsed();
                if age > KEYS_KEPT[usize::from(find().is_none())]
                    && let Err(error) = Box::pin(self.fetch_keys()).await
                {
                    tracing::warn!(error = format!("{error:#}"), "keeping the keys fetched before");
                }
                DecodingKey::from_jwk(&find().ok_or_else(|| refuse(&"its key is unknown"))?)
                    .and_then(|key| decode(&key))
            }
        };
        let claims = claims.map_err(|error| refuse(&error))?.claims;
        if claims
            .get("iat")
            .and_then(Value::as_f64)
            .is_some_and(|at| at > (get_current_timestamp() + SKEW_SECONDS) as f64)
        {
            return Err(refuse(&"it was issued in the future"));
        }
        let tenant = claims.get(&self.tenant_claim).map(Uuid::deserialize).transpose();
        let tenant = tenant.map_err(|_| refuse(&format!("its {} claim is not a UUID", self.tenant_claim)))?;
        let roles = claims.get("roles").and_then(Value::as_array).into_iter().flatten().chain(claims.get("role"));
        let rights =
            roles.filter_map(|role| Role::deserialize(role).ok()).fold(0, |rights, role| rights | role.rights());
        Ok(Caller {
            tenant: tenant.unwrap_or(DEFAULT_TENANT),
            subject: claims.get("sub").and_then(Value::as_str).map(str::to_owned),
            is_operator: tenant.is_none() && rights == Role::Admin.rights(),
            rights,
        })
    }
}

/// Signs a token that a broker with these settings accepts. That takes an HMAC secret, or the PEM of `private_key`.
pub fn mint_token(
    auth: &AuthConfig,
    private_key: Option<&[u8]>,
    role: Role,
    subject: Option<&str>,
    tenant: Option<Uuid>,
    lifetime: Duration,
) -> anyhow::Result<String> {
    let key = match (private_key, auth.algorithm()) {
        (None, _) if auth.is_hmac() => EncodingKey::from_secret(&auth.key_bytes()?),
        (None, algorithm) => bail!("signing with {algorithm:?} needs the private key"),
        (Some(_), _) if auth.is_hmac() => bail!("a private key is of no use with an HMAC algorithm"),
        (Some(pem), Algorithm::EdDSA) => EncodingKey::from_ed_pem(pem),
        (Some(pem), Algorithm::ES256 | Algorithm::ES384) => EncodingKey::from_ec_pem(pem),
        (Some(pem), _) => EncodingKey::from_rsa_pem(pem),
    };
    let now = get_current_timestamp();
    let claims = [
        ("role", json!(role.name())),
        ("iat", json!(now)),
        ("exp", json!(now.saturating_add(lifetime.as_secs()))),
        ("sub", json!(subject)),
        ("iss", json!(auth.issuer)),
        ("aud", json!(auth.audience)),
        (auth.tenant_claim(), json!(tenant)),
    ];
    let claims: Value = claims.into_iter().filter(|(_, value)| !value.is_null()).collect();
    Ok(jsonwebtoken::encode(&Header::new(auth.algorithm()), &claims, &key.context("the key is not valid")?)?)
}
