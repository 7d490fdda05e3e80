//! Where a token says who its holder is. Each identity provider has its own places for that.

use serde::Deserialize;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::caller::{Caller, Role};
use super::settings::AuthConfig;

pub(super) type Claims = Map<String, Value>;

pub(super) struct ClaimNames {
    tenant: String,
    role: Option<String>,
    role_prefix: String,
}

impl ClaimNames {
    pub(super) fn new(auth: &AuthConfig) -> Self {
        Self {
            tenant: auth.tenant_claim().to_owned(),
            role: auth.role_claim.clone(),
            role_prefix: auth.role_prefix.clone(),
        }
    }

    pub(super) fn caller(&self, claims: &Claims) -> Result<Caller, String> {
        let tenant = find(claims, &self.tenant).map(Uuid::deserialize).transpose();
        let tenant = tenant.map_err(|_| format!("its {} claim is not a UUID", self.tenant))?;
        let subject = claims.get("sub").and_then(Value::as_str).map(str::to_owned);
        let names = self.role.as_ref().map_or_else(|| usual_roles(claims), |path| strings(claims, path));
        let roles = names.into_iter().filter_map(|name| Role::named(name.strip_prefix(&self.role_prefix)?));
        Ok(Caller::with_token(tenant, subject, roles.collect()))
    }
}

/// `roles` if it is an array, and `role` if it is a string.
fn usual_roles(claims: &Claims) -> Vec<&str> {
    let listed = claims.get("roles").and_then(Value::as_array).into_iter().flatten();
    listed.chain(claims.get("role")).filter_map(Value::as_str).collect()
}

/// A dot leads into an object, as in `realm_access.roles`, or is part of a name, as in `https://example.com/roles`.
fn find<'a>(claims: &'a Claims, path: &str) -> Option<&'a Value> {
    let inside = |(dot, _)| find(claims.get(&path[..dot])?.as_object()?, &path[dot + 1..]);
    claims.get(path).or_else(|| path.match_indices('.').find_map(inside))
}

/// The strings that a claim holds. Only OAuth's scopes have several in one, since a group may be named "former admin".
pub(super) fn strings<'a>(claims: &'a Claims, path: &str) -> Vec<&'a str> {
    match find(claims, path) {
        Some(Value::Array(listed)) => listed.iter().filter_map(Value::as_str).collect(),
        Some(Value::String(scopes)) if matches!(path, "scope" | "scp") => scopes.split(' ').collect(),
        Some(Value::String(one)) => vec![one],
        _ => Vec::new(),
    }
}
