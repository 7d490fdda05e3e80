//! Whether a request may reach its route.

use hyper::HeaderMap;
use uuid::Uuid;

use super::host_names;
use crate::auth::{Caller, Role, Verifier};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::services::Services;

/// Who may call a route while authentication is on.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// Anyone, and no token is looked at.
    Open,
    /// Anyone, but a token shows more. So one that is not valid is refused, or its holder would silently see less.
    OptionalToken,
    Needs(Role),
}

impl Access {
    pub(super) fn role(self) -> Option<Role> {
        match self {
            Self::Needs(role) => Some(role),
            Self::Open | Self::OptionalToken => None,
        }
    }
}

struct Headers<'a>(&'a HeaderMap);

impl Headers<'_> {
    /// An empty header counts as absent.
    fn get(&self, name: &'static str) -> Option<&str> {
        self.0.get(name).map(|value| value.to_str().unwrap_or("?")).filter(|value| !value.is_empty())
    }

    fn tenant(&self) -> Result<Option<Uuid>> {
        let tenant = self.get("x-queen-tenant").map(Uuid::try_parse).transpose();
        tenant.map_err(|_| Error::invalid("x-queen-tenant", "must be a UUID"))
    }

    fn has_browsers_agent(&self) -> bool {
        self.get("user-agent").is_some_and(|agent| agent.contains("Gecko"))
    }

    fn look_like_a_browsers(&self) -> bool {
        self.has_browsers_agent() || ["origin", "referer", "sec-fetch-site"].iter().any(|name| self.get(name).is_some())
    }
}

pub(crate) async fn identify(services: &Services, access: Access, headers: &HeaderMap) -> Result<Caller> {
    let headers = Headers(headers);
    match &services.verifier {
        Some(verifier) => by_token(verifier, access, &headers).await,
        None => without_tokens(&services.config, access.role(), &headers),
    }
}

pub(crate) fn check_host(config: &Config, headers: &HeaderMap) -> Result<()> {
    let headers = Headers(headers);
    let Some(host) = headers.get("host") else { return Ok(()) };
    host_names::check(config, host, || headers.look_like_a_browsers()).map_err(|rule| Error::Forbidden(rule.to_owned()))
}

async fn by_token(verifier: &Verifier, access: Access, headers: &Headers<'_>) -> Result<Caller> {
    let caller = match (access, headers.get("authorization")) {
        (Access::Open, _) | (Access::OptionalToken, None) => return Ok(Caller::stranger()),
        (Access::Needs(_), None) => {
            return Err(Error::Unauthenticated(
                "this route needs a token: send Authorization: Bearer TOKEN".to_owned(),
            ));
        }
        (_, Some(authorization)) => verifier.verify(authorization).await?,
    };
    if let Some(role) = access.role() {
        authorize(&caller, role, headers.0)?;
    }
    Ok(caller)
}

/// For a caller whose credentials name its tenant and its roles.
pub(crate) fn authorize(caller: &Caller, role: Role, headers: &HeaderMap) -> Result<()> {
    if Headers(headers).tenant()?.is_some_and(|named| named != caller.tenant) {
        return Err(Error::Forbidden("x-queen-tenant names another tenant than the token does".to_owned()));
    }
    if !caller.has(role) {
        return Err(Error::Forbidden(format!("this route needs the role {}", role.name())));
    }
    Ok(())
}

/// Without tokens, all that stands between a foreign web page and the broker is what the browser says of it.
fn without_tokens(config: &Config, role: Option<Role>, headers: &Headers<'_>) -> Result<Caller> {
    if role.is_some_and(|role| is_from_foreign_page(headers, role)) {
        return Err(Error::Forbidden("requests from another site's page are refused".to_owned()));
    }
    Ok(Caller::trusted(if config.tenants { headers.tenant()? } else { None }))
}

fn is_from_foreign_page(headers: &Headers<'_>, role: Role) -> bool {
    let site = headers.get("sec-fetch-site");
    if site.is_some_and(|site| site != "same-origin" && site != "none") {
        return true;
    }
    if let Some(page) = headers.get("origin").or_else(|| headers.get("referer")) {
        return page.split('/').nth(2) != headers.get("host");
    }
    // Over plain HTTP a page can make a browser's GET say nothing of where it comes from, and a pop is a GET.
    site.is_none() && role == Role::ReadWrite && headers.has_browsers_agent()
}
