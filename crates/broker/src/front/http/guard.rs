//! Whether a request may reach its route.

use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::http::uri::Authority;
use uuid::Uuid;

use crate::auth::{Caller, Role, Verifier};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::services::Services;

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
}

/// `role` is what the route needs, and is none if it is open to all.
pub(crate) async fn identify(services: &Services, role: Option<Role>, headers: &HeaderMap) -> Result<Caller> {
    let headers = Headers(headers);
    match &services.verifier {
        Some(verifier) => by_token(verifier, role, &headers).await,
        None => without_tokens(&services.config, role, &headers),
    }
}

async fn by_token(verifier: &Verifier, role: Option<Role>, headers: &Headers<'_>) -> Result<Caller> {
    let caller = match headers.get("authorization") {
        Some(authorization) => verifier.verify(authorization).await,
        None => Err(Error::Unauthenticated("this route needs a token: send Authorization: Bearer TOKEN".to_owned())),
    };
    let Some(role) = role else { return Ok(caller.unwrap_or_else(|_| Caller::stranger())) };
    let caller = caller?;
    authorize(&caller, role, headers.0)?;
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
    let is_local = config.listen.ip().is_loopback() && !config.allow_unauthenticated;
    // A name that an attacker has pointed at 127.0.0.1 would count as the page's own origin.
    if is_local && headers.get("host").is_some_and(|host| !is_loopback(host)) {
        let remedy = "behind a proxy, set up [auth] or pass --allow-unauthenticated";
        return Err(Error::Forbidden(format!("the Host header must name this machine as localhost; {remedy}")));
    }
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
    let is_browser = || headers.get("user-agent").is_some_and(|agent| agent.contains("Gecko"));
    site.is_none() && role == Role::ReadWrite && is_browser()
}

fn is_loopback(host: &str) -> bool {
    host.starts_with("127.0.0.1:")
        || host.parse::<Authority>().is_ok_and(|authority| {
            let name = authority.host().trim_matches(['[', ']']);
            name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        })
}
