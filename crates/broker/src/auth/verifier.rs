//! Checks tokens.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, ensure};
use jsonwebtoken::errors::{Error as TokenError, ErrorKind};
use jsonwebtoken::{Algorithm, DecodingKey, Validation, get_current_timestamp};
use serde_json::Value;

use super::access_key::AccessKeys;
use super::caller::Caller;
use super::claims::{self, ClaimNames, Claims};
use super::published_keys::{Key, PublishedKeys};
use super::settings::AuthConfig;
use crate::error::{Error, Result};

const SKEW_SECONDS: u64 = 30;

pub(crate) struct Verifier {
    validation: Validation,
    audience: Option<Audience>,
    claim_names: ClaimNames,
    keys: Keys,
    /// None if there is no secret to derive them from.
    pub(crate) access_keys: Option<AccessKeys>,
}

struct Audience {
    claim: String,
    name: String,
}

enum Keys {
    Fixed(DecodingKey),
    Published(PublishedKeys),
}

impl Verifier {
    pub(crate) fn new(auth: &AuthConfig) -> anyhow::Result<Self> {
        let sources = [auth.secret.is_some(), auth.key_file.is_some(), auth.jwks_url.is_some()];
        let source_count = sources.iter().filter(|is_given| **is_given).count();
        ensure!(source_count == 1, "auth needs exactly one of secret, key_file and jwks_url");
        ensure!(auth.audience_claim.is_none() || auth.audience.is_some(), "auth.audience_claim needs auth.audience");
        let keys = match &auth.jwks_url {
            Some(url) => {
                ensure!(!auth.is_hmac(), "auth.algorithm: jwks_url is for public keys, such as RS256 or EdDSA");
                Keys::Published(PublishedKeys::new(url)?)
            }
            None => Keys::Fixed(fixed_key(auth)?),
        };
        Ok(Self {
            validation: validation(auth),
            audience: auth.audience.clone().map(|name| Audience { claim: auth.audience_claim().to_owned(), name }),
            claim_names: ClaimNames::new(auth),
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

    /// With published keys it never returns, and it must run for a new key to be found.
    pub(crate) async fn keep_fetching_keys(&self) {
        if let Keys::Published(published) = &self.keys {
            published.keep_fetching().await;
        }
    }

    pub(crate) async fn verify(&self, authorization: &str) -> Result<Caller> {
        let token = match authorization.trim().split_once(' ') {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim(),
            _ => authorization.trim(),
        };
        let claims = match &self.keys {
            Keys::Fixed(key) => self.decode(token, key).map_err(refuse_in_words)?,
            Keys::Published(published) => Box::pin(self.decode_with_published(token, published)).await?,
        };
        self.check_claims(&claims)?;
        self.claim_names.caller(&claims).map_err(refuse)
    }

    fn decode(&self, token: &str, key: &DecodingKey) -> Result<Claims, TokenError> {
        Ok(jsonwebtoken::decode(token, key, &self.validation)?.claims)
    }

    /// The provider may have begun to sign with a new key a moment ago, so a token is refused only after asking it.
    async fn decode_with_published(&self, token: &str, published: &PublishedKeys) -> Result<Claims> {
        if let Some(claims) = self.decode_with_any(token, &published.known())? {
            return Ok(claims);
        }
        // A client takes a 401 for final, and tries again after a 429.
        let newest = published.newest().await.ok_or_else(|| Error::Throttled {
            reason: "the token's key is not known, and the identity provider does not answer".to_owned(),
            retry_after: Duration::from_secs(1),
        })?;
        self.decode_with_any(token, &newest)?.ok_or_else(|| refuse("it was signed with no key that is published"))
    }

    /// None if none of the keys has signed it.
    fn decode_with_any(&self, token: &str, keys: &[Key]) -> Result<Option<Claims>> {
        let header = jsonwebtoken::decode_header(token).map_err(refuse_in_words)?;
        if !self.validation.algorithms.contains(&header.alg) {
            return Err(refuse_in_words(ErrorKind::InvalidAlgorithm.into()));
        }
        let may_have_signed =
            |key: &&Key| key.key.family() == header.alg.family() && (header.kid.is_none() || key.id == header.kid);
        for candidate in keys.iter().filter(may_have_signed) {
            match self.decode(token, &candidate.key) {
                Err(error) if *error.kind() == ErrorKind::InvalidSignature => {}
                outcome => return outcome.map(Some).map_err(refuse_in_words),
            }
        }
        Ok(None)
    }

    /// Those that the library does not check.
    fn check_claims(&self, claims: &Claims) -> Result<()> {
        let issued_at = claims.get("iat").and_then(Value::as_f64);
        if issued_at.is_some_and(|at| at > (get_current_timestamp() + SKEW_SECONDS) as f64) {
            return Err(refuse("it was issued in the future"));
        }
        match &self.audience {
            Some(Audience { claim, name }) if !claims::strings(claims, claim).contains(&name.as_str()) => {
                Err(refuse(format!("its claim {claim} does not name this broker's audience")))
            }
            _ => Ok(()),
        }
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
    validation.validate_aud = false;
    if let Some(issuer) = &auth.issuer {
        validation.set_issuer(&[issuer]);
        validation.required_spec_claims.insert("iss".to_owned());
    }
    validation
}

fn refuse_in_words(error: TokenError) -> Error {
    match error.kind() {
        ErrorKind::ExpiredSignature => refuse("it has expired"),
        ErrorKind::ImmatureSignature => refuse("its time has not come yet"),
        ErrorKind::InvalidSignature => refuse("it was not signed with this broker's key"),
        ErrorKind::InvalidAlgorithm => refuse("it was signed with another algorithm than this broker's"),
        ErrorKind::InvalidIssuer => refuse("it is from another issuer"),
        ErrorKind::MissingRequiredClaim(claim) => refuse(format!("it lacks the claim {claim}")),
        _ => refuse("it is damaged, cut short, or no token at all"),
    }
}

fn refuse(cause: impl Display) -> Error {
    Error::Unauthenticated(format!("the token is not valid: {cause}"))
}
