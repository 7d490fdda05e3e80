//! The two forms of a connection string. No error quotes a value, since any may be a password.

use std::iter::Peekable;
use std::str::Chars;

use percent_encoding::percent_decode_str;

const NEITHER_FORM: &str = "it must start with postgres://, or have the form \"host=db user=app\"";

pub(super) struct Pair {
    pub(super) key: String,
    pub(super) value: String,
}

/// A later pair overrides an earlier one.
pub(super) fn pairs(text: &str) -> Result<Vec<Pair>, String> {
    let text = text.trim();
    match text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://")) {
        Some(rest) => of_url(rest),
        None if text.is_empty() => Err("it is empty".to_owned()),
        None => of_keywords(text),
    }
}

/// `[user[:password]@][host[:port][,...]][/dbname][?key=value[&...]]`
fn of_url(url: &str) -> Result<Vec<Pair>, String> {
    let credentials_and_rest = url.split_once('@').filter(|(before, _)| !ends_in_a_query(before));
    let (credentials, rest) = credentials_and_rest.unwrap_or(("", url));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (addresses, dbname) = place.split_once('/').unwrap_or((place, ""));
    if addresses.contains('@') {
        return Err("an @ in the user's name or the password must be written as %40".to_owned());
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses.split(',').map(host_and_port).unzip();
    let hosts = hosts.join(",");
    let ports = if ports.iter().all(|port| port.is_empty()) { String::new() } else { ports.join(",") };

    let mut encoded =
        vec![("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", dbname)];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        encoded.push(pair.split_once('=').ok_or("each parameter after the ? must have the form key=value")?);
    }
    encoded.into_iter().map(|(key, value)| Ok(Pair { key: decode(key)?, value: decode(value)? })).collect()
}

/// An @ may stand in a parameter, as in `db:5432/app?user=app@server`, and a ? in a password, as in `app:a/b?c@db`.
fn ends_in_a_query(text: &str) -> bool {
    let Some((addresses, rest)) = text.split_once('/') else { return false };
    let has_port_or_none = |address| host_and_port(address).1.bytes().all(|byte| byte.is_ascii_digit());
    let first_key = rest.split_once('?').and_then(|(_, query)| query.split_once('='));
    addresses.split(',').all(has_port_or_none) && first_key.is_some_and(|(key, _)| is_keyword(key))
}

fn host_and_port(address: &str) -> (&str, &str) {
    match address.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((ipv6, rest)) => (ipv6, rest.trim_start_matches(':')),
        None => address.split_once(':').unwrap_or((address, "")),
    }
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| "it is not UTF-8 once decoded; write a % itself as %25")?.into_owned())
}

fn of_keywords(text: &str) -> Result<Vec<Pair>, String> {
    let mut pairs = Vec::new();
    let mut chars = text.chars().peekable();
    while chars.peek().is_some() {
        let key = String::from_iter(std::iter::from_fn(|| chars.next_if(|c| *c != '=')));
        if chars.next().is_none() || !is_keyword(key.trim()) {
            return Err(NEITHER_FORM.to_owned());
        }
        pairs.push(Pair { key: key.trim().to_owned(), value: take_value(&mut chars)? });
    }
    Ok(pairs)
}

/// It ends at a space or, if it begins with a quote, at the next. A backslash takes the next character as it is.
fn take_value(chars: &mut Peekable<Chars<'_>>) -> Result<String, String> {
    while chars.next_if(|c| c.is_whitespace()).is_some() {}
    let is_quoted = chars.next_if_eq(&'\'').is_some();
    let mut value = String::new();
    loop {
        match chars.next() {
            None if is_quoted => return Err("a quote is not closed".to_owned()),
            None => return Ok(value),
            Some('\'') if is_quoted => return Ok(value),
            Some(c) if c.is_whitespace() && !is_quoted => return Ok(value),
            Some('\\') => value.extend(chars.next()),
            Some(c) => value.push(c),
        }
    }
}

fn is_keyword(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> String {
        let pairs = pairs(text).unwrap().into_iter().filter(|pair| !pair.value.is_empty());
        Vec::from_iter(pairs.map(|pair| format!("{}={}", pair.key, pair.value))).join("|")
    }

    #[test]
    fn each_part_of_a_url_may_be_left_out() {
        assert_eq!(read("postgres://"), "");
        assert_eq!(read("postgresql:///db"), "dbname=db");
        assert_eq!(read("postgres://:5433"), "port=5433");
        assert_eq!(read("postgres://u@[::1]:1,b/d"), "user=u|host=::1,b|port=1,|dbname=d");
        assert_eq!(read("postgres://%2Frun%2Fpg/d?options=-c%20a+b"), "host=/run/pg|dbname=d|options=-c a+b");
    }

    #[test]
    fn a_password_and_a_parameter_may_hold_each_others_delimiters() {
        assert_eq!(read("postgres://u:a/b?c=:#@h/d"), "user=u|password=a/b?c=:#|host=h|dbname=d");
        assert_eq!(read("postgres://h/d?user=app@server"), "host=h|dbname=d|user=app@server");
    }

    #[test]
    fn keywords_take_quotes_escapes_and_spaces() {
        assert_eq!(read(r" host = h  password='a \'b\\' dbname='' user=x\ y"), r"host=h|password=a 'b\|user=x y");
    }

    #[test]
    fn a_refusal_never_quotes_a_password() {
        for text in ["mysql://u:secret@h/d?a=b", "postgres://u:p@secret@h", "password='secret", "password=a secret"] {
            assert!(pairs(text).is_err_and(|error| !error.contains("secret")), "{text}");
        }
    }
}
