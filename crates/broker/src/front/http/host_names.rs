//! Which names the broker answers to. In DNS rebinding, an attacker points a name of their own at the broker's address,
//! and a browser then takes the broker for the attacker's site. Only the `Host` header shows that.

use std::net::IpAddr;

use crate::config::Config;

/// `host` is that header. The error states the rule that it breaks.
pub(super) fn check(config: &Config, host: &str, is_from_browser: impl FnOnce() -> bool) -> Result<(), &'static str> {
    let name = name_in(host);
    // No attacker's page can have these as its origin.
    if name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok() {
        return Ok(());
    }
    if !config.allowed_hosts.is_empty() {
        let is_allowed = config.allowed_hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(name));
        return if is_allowed { Ok(()) } else { Err("the Host header names none of the broker's --allowed-hosts") };
    }
    if config.auth.is_some() {
        return Ok(());
    }
    if !config.allow_unauthenticated {
        return Err(
            "the Host header must name this machine as localhost; behind a proxy, set up [auth] or pass --allowed-hosts",
        );
    }
    // Programs have always been free to use any name here.
    if is_from_browser() {
        return Err("without authentication, a browser may call the broker by name only if that is in --allowed-hosts");
    }
    Ok(())
}

fn name_in(host: &str) -> &str {
    let in_brackets = host.strip_prefix('[').and_then(|ipv6| ipv6.split_once(']'));
    in_brackets.or_else(|| host.split_once(':')).map_or(host, |(name, _port)| name)
}
