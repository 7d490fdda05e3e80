use std::time::Duration;

use anyhow::{Context, bail};
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use serde_json::{Value, json};
use uuid::Uuid;

use super::caller::Role;
use super::settings::AuthConfig;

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
        (auth.role_claim.as_deref().unwrap_or("role"), json!(format!("{}{}", auth.role_prefix, role.name()))),
        ("iat", json!(now)),
        ("exp", json!(now.saturating_add(lifetime.as_secs()))),
        ("sub", json!(subject)),
        ("iss", json!(auth.issuer)),
        (auth.audience_claim(), json!(auth.audience)),
        (auth.tenant_claim(), json!(tenant)),
    ];
    let claims: Value = claims.into_iter().filter(|(_, value)| !value.is_null()).collect();
    Ok(jsonwebtoken::encode(&Header::new(auth.algorithm()), &claims, &key.context("the key is not valid")?)?)
}
