use std::collections::BTreeMap;
use std::path::PathBuf;

/// What fills the gaps in a connection string. The default adds nothing.
#[derive(Default)]
pub struct Environment {
    pub(super) variables: BTreeMap<String, String>,
    /// Where `.pgpass`, `.pg_service.conf` and `.postgresql` are.
    pub(super) home: Option<PathBuf>,
}

impl Environment {
    pub fn of_process() -> Self {
        let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        Self { variables: std::env::vars_os().filter_map(as_text).collect(), home: std::env::home_dir() }
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// None unless there is such a file.
    pub(super) fn file_at_home(&self, path: &str) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join(path)).filter(|path| path.exists())
    }
}
