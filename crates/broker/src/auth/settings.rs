use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use jsonwebtoken::Algorithm;
use serde::Deserialize;

/// How tokens are checked. It needs one of `secret`, `key_file` and `jwks_url`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AuthConfig {
    /// HS256 by default; with `jwks_url`, RS256.
    pub(super) algorithm: Option<Algorithm>,
    pub secret: Option<String>,
    /// The secret for HMAC, and else a public key in PEM.
    pub(super) key_file: Option<PathBuf>,
    pub(super) jwks_url: Option<String>,
    pub(super) issuer: Option<String>,
    pub(super) audience: Option<String>,
    /// `aud` by default.
    pub(super) audience_claim: Option<String>,
    /// By default, both `role` and `roles`.
    pub(super) role_claim: Option<String>,
    /// What stands before a role's name in that claim.
    pub(super) role_prefix: String,
    /// `tenant` by default.
    pub(super) tenant_claim: Option<String>,
    /// What access keys are derived from. With an HMAC algorithm, it is the secret of the tokens by default.
    pub(super) access_key_secret: Option<String>,
}

impl AuthConfig {
    pub(super) fn algorithm(&self) -> Algorithm {
        self.algorithm.unwrap_or(if self.jwks_url.is_some() { Algorithm::RS256 } else { Algorithm::HS256 })
    }

    pub(super) fn is_hmac(&self) -> bool {
        matches!(self.algorithm(), Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512)
    }

    pub(super) fn key_bytes(&self) -> anyhow::Result<Vec<u8>> {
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

    /// Whether a token that the identity provider has made for another application may pass.
    pub(crate) fn trusts_whole_provider(&self) -> bool {
        self.jwks_url.is_some() && (self.issuer.is_none() || self.audience.is_none())
    }

    pub(super) fn audience_claim(&self) -> &str {
        self.audience_claim.as_deref().unwrap_or("aud")
    }

    pub(super) fn tenant_claim(&self) -> &str {
        self.tenant_claim.as_deref().unwrap_or("tenant")
    }
}
