//! Whether a request may reach its route.

use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::http::uri::Authority;
use uuid::Uuid;

use super::routes::Route;
use crate::auth::{Caller, Role};
use crate::broker::Broker;
use crate::error::{Error, Result};

pub(super) async fn admit(broker: &Broker, route: &Route, headers: &HeaderMap) -> Result<Caller> {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?")).filter(|value| !value.is_empty());
    let named_tenant = || {
        let tenant = header("x-queen-tenant").map(Uuid::try_parse).transpose();
        tenant.map_err(|_| Error::invalid("x-queen-tenant", "must be a UUID"))
    };
    let Some(verifier) = &broker.verifier else {
        check_browser(
            header,
            route.role,
            broker.config.listen.ip().is_loopback() && !broker.config.allow_unauthenticated,
        )?;
        return Ok(Caller::trusted(if broker.config.tenants { named_tenant()? } else { None }));
    };
    let caller = match header("authorization") {
        Some(authorization) => verifier.verify(authorization).await,
        None => Err(Error::Unauthenticated("this route needs a token: send Authorization: Bearer TOKEN".to_owned())),
    };
    let Some(role) = route.role else { return Ok(caller.unwrap_or_else(|_| Caller::stranger())) };
    let caller = caller?;
    if named_tenant()?.is_some_and(|named| named != caller.tenant) {
        return Err(Error::Forbidden("x-queen-tenant names another tenant than the token does".to_owned()));
    }
    caller
        .has(role)
        .then_some(caller)
        .ok_or_else(|| Error::Forbidden(format!("this route needs the role {}", role.name())))
}

/// Without tokens, all that stands between a foreign web page and the broker is what the browser says of it.
fn check_browser<'a>(
    header: impl Fn(&'static str) -> Option<&'a str>,
    role: Option<Role>,
    is_local: bool,
) -> Result<()> {
    let host = header("host");
    // A name that an attacker has pointed at 127.0.0.1 would count as the page's own origin.
    if is_local && host.is_some_and(|host| !is_loopback(host)) {
        let remedy = "behind a proxy, set up [auth] or pass --allow-unauthenticated";
        return Err(Error::Forbidden(format!("the Host header must name this machine as localhost; {remedy}")));
    }
    let is_own = |url: &str| url.split('/').nth(2) == host;
    let is_foreign = match (header("sec-fetch-site"), header("origin").or_else(|| header("referer"))) {
        (Some(site), _) if site != "same-origin" && site != "none" => true,
        (_, Some(page)) => !is_own(page),
        (Some(_), None) => false,
        // Over plain HTTP a page can make a browser's GET say nothing of where it comes from, and pop is a GET.
        (None, None) => {
            role == Some(Role::ReadWrite) && header("user-agent").is_some_and(|agent| agent.contains("Gecko"))
        }
    };
    match role.is_some() && is_foreign {
        true => Err(Error::Forbidden("requests from another site's page are refused".to_owned())),
        false => Ok(()),
    }
}

fn is_loopback(host: &str) -> bool {
    host.starts_with("127.0.0.1:")
        || host.parse::<Authority>().is_ok_and(|authority| {
            let name = authority.host().trim_matches(['[', ']']);
            name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        })
}
