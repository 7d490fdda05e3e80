//! libpq's parameters: where each may come from, and whether it can be honoured.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::syntax::{self, Pair};

enum Support {
    /// Any value is read, or makes no difference to a broker.
    All,
    /// Other values ask for something that freshq does not do.
    Only(&'static [&'static str]),
    None,
}

struct Parameter {
    key: &'static str,
    /// Empty if it has none.
    variable: &'static str,
    support: Support,
}

const fn all(key: &'static str, variable: &'static str) -> Parameter {
    Parameter { key, variable, support: Support::All }
}

const fn only(key: &'static str, variable: &'static str, values: &'static [&'static str]) -> Parameter {
    Parameter { key, variable, support: Support::Only(values) }
}

const fn refused(key: &'static str, variable: &'static str) -> Parameter {
    Parameter { key, variable, support: Support::None }
}

const HONOURED: &[Parameter] = &[
    all("host", "PGHOST"),
    all("hostaddr", "PGHOSTADDR"),
    all("port", "PGPORT"),
    all("dbname", "PGDATABASE"),
    all("user", "PGUSER"),
    all("password", "PGPASSWORD"),
    all("passfile", "PGPASSFILE"),
    all("service", "PGSERVICE"),
    all("options", "PGOPTIONS"),
    all("application_name", "PGAPPNAME"),
    all("connect_timeout", "PGCONNECT_TIMEOUT"),
    all("keepalives", ""),
    all("keepalives_idle", ""),
    all("keepalives_interval", ""),
    all("keepalives_count", ""),
    all("tcp_user_timeout", ""),
    // A broker has to write.
    only("target_session_attrs", "PGTARGETSESSIONATTRS", &["any", "read-write", "primary"]),
    only("load_balance_hosts", "PGLOADBALANCEHOSTS", &["disable", "random"]),
    only("channel_binding", "PGCHANNELBINDING", &["disable", "prefer", "require"]),
    only("sslmode", "PGSSLMODE", &["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]),
    // The old way to say sslmode=require.
    all("requiressl", "PGREQUIRESSL"),
    only("sslnegotiation", "PGSSLNEGOTIATION", &["postgres", "direct"]),
    all("sslrootcert", "PGSSLROOTCERT"),
    all("sslcert", "PGSSLCERT"),
    all("sslkey", "PGSSLKEY"),
    only("sslcertmode", "PGSSLCERTMODE", &["disable", "allow"]),
    only("sslsni", "PGSSLSNI", &["0", "1"]),
    only("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", &["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]),
    only("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", &["TLSv1.2", "TLSv1.3"]),
];

const WITHOUT_EFFECT: &[Parameter] = &[
    all("fallback_application_name", ""),
    all("client_encoding", "PGCLIENTENCODING"),
    all("sslcompression", "PGSSLCOMPRESSION"),
    all("max_protocol_version", "PGMAXPROTOCOLVERSION"),
    all("krbsrvname", "PGKRBSRVNAME"),
    all("gsslib", "PGGSSLIB"),
    all("gssdelegation", "PGGSSDELEGATION"),
    only("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    only("min_protocol_version", "PGMINPROTOCOLVERSION", &["3.0"]),
    only("replication", "", &["false", "off", "no", "0"]),
    // Supabase adds these two for other programs. A connection finds out by itself whether it leads to a pooler.
    all("pgbouncer", ""),
    all("supa", ""),
];

const REFUSED: &[Parameter] = &[
    refused("require_auth", "PGREQUIREAUTH"),
    refused("requirepeer", "PGREQUIREPEER"),
    refused("sslcrl", "PGSSLCRL"),
    refused("sslcrldir", "PGSSLCRLDIR"),
    refused("sslpassword", ""),
];

fn known() -> impl Iterator<Item = &'static Parameter> {
    [HONOURED, WITHOUT_EFFECT, REFUSED].into_iter().flatten()
}

/// Those that have a value. It has no `Debug`, since it holds the password.
#[derive(Default)]
pub(super) struct Parameters(BTreeMap<&'static str, String>);

impl Parameters {
    /// The string wins over its service, and both win over the variables.
    pub(super) fn read(text: &str, environment: &Environment) -> Result<Self, String> {
        let mut parameters = Self::default();
        parameters.fill_from(syntax::pairs(text)?)?;
        if let Some(service) = parameters.get("service").or(environment.variable("PGSERVICE")) {
            parameters.fill_from(service_pairs(service, environment)?)?;
        }
        for parameter in known() {
            if let Some(value) = environment.variable(parameter.variable) {
                parameters.fill(parameter, parameter.variable, value)?;
            }
        }
        Ok(parameters)
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        debug_assert!(HONOURED.iter().any(|parameter| parameter.key == key), "{key}");
        self.0.get(key).map(String::as_str)
    }

    pub(super) fn path(&self, key: &str) -> Option<PathBuf> {
        self.get(key).map(PathBuf::from)
    }

    fn fill_from(&mut self, pairs: Vec<Pair>) -> Result<(), String> {
        for pair in pairs.iter().rev().filter(|pair| !pair.value.is_empty()) {
            let (key, value) = match (pair.key.as_str(), pair.value.as_str()) {
                ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
                // The driver's name for it, which release 1 took.
                ("keepalives_retries", count) => ("keepalives_count", count),
                usual => usual,
            };
            let parameter = known().find(|parameter| parameter.key == key);
            self.fill(parameter.ok_or_else(|| format!("freshq knows no parameter {key:?}"))?, key, value)?;
        }
        Ok(())
    }

    /// Sets it unless it has a value. `name` is what the user has called it.
    fn fill(&mut self, parameter: &Parameter, name: &str, value: &str) -> Result<(), String> {
        if self.0.contains_key(parameter.key) {
            return Ok(());
        }
        let value = match parameter.support {
            Support::All => value,
            Support::Only(values) => *values
                .iter()
                .find(|allowed| allowed.eq_ignore_ascii_case(value))
                .ok_or_else(|| format!("for freshq, {name} must be one of: {}", values.join(", ")))?,
            Support::None => return Err(format!("freshq does not support {name}")),
        };
        self.0.insert(parameter.key, value.to_owned());
        Ok(())
    }
}

/// The lines of the section `[name]` in the first service file that has one.
fn service_pairs(name: &str, environment: &Environment) -> Result<Vec<Pair>, String> {
    let own = environment.variable("PGSERVICEFILE").map(PathBuf::from);
    let own = own.or_else(|| environment.file_at_home(".pg_service.conf"));
    let shared = environment.variable("PGSYSCONFDIR").map(|folder| Path::new(folder).join("pg_service.conf"));
    let heading = format!("[{name}]");
    for path in own.into_iter().chain(shared) {
        let text =
            std::fs::read_to_string(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        if lines.any(|line| line == heading) {
            let pair = |line: &str| match line.split_once('=') {
                Some((key, value)) => Ok(Pair { key: key.trim().to_owned(), value: value.trim().to_owned() }),
                None => Err(format!("{}: each line of {heading} must have the form key=value", path.display())),
            };
            return lines.take_while(|line| !line.starts_with('[')).map(pair).collect();
        }
    }
    Err(format!("no service file has the service {name:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, variables: &[(&str, &str)]) -> Result<Parameters, String> {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Parameters::read(text, &Environment { variables, home: None })
    }

    #[test]
    fn variables_fill_only_the_gaps() {
        let variables = [("PGHOST", "other"), ("PGPORT", "6000"), ("PGUSER", ""), ("PGGSSENCMODE", "require")];
        let parameters = read("postgres://first/db?host=second&gssencmode=disable&ssl=true", &variables).unwrap();
        let values = ["host", "port", "user", "sslmode"].map(|key| parameters.get(key));
        assert_eq!(values, [Some("second"), Some("6000"), None, Some("require")]);
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_the_name_that_it_was_given() {
        for (query, name) in
            [("sslcrl=f", "sslcrl"), ("target_session_attrs=standby", "target_session_attrs"), ("sslmod=a", "sslmod")]
        {
            assert!(read(&format!("postgres://h?{query}"), &[]).is_err_and(|error| error.contains(name)), "{name}");
        }
        for variable in ["PGSSLMODE", "PGREQUIREAUTH", "PGGSSENCMODE"] {
            assert!(read("postgres://h", &[(variable, "x")]).is_err_and(|error| error.contains(variable)));
        }
    }
}
