//! Compose and Helm pass a variable that has no value as an empty one. Here that means the same as none, also to the
//! libraries that read variables of their own.

use std::env;
use std::ffi::OsString;
use std::process::Command;
use std::sync::OnceLock;

static EMPTY: OnceLock<Vec<OsString>> = OnceLock::new();

/// # Safety
///
/// No other thread may be using the environment.
#[expect(unsafe_code, reason = "it changes the environment")]
pub(crate) unsafe fn hide_empty_variables() {
    let is_removable = |name: &OsString| !name.is_empty() && !name.as_encoded_bytes().contains(&b'=');
    let empty = env::vars_os().filter(|(name, value)| value.is_empty() && is_removable(name)).map(|(name, _)| name);
    for name in EMPTY.get_or_init(|| empty.collect()) {
        // SAFETY: the caller has promised it.
        unsafe { env::remove_var(name) };
    }
}

/// Those of freshq's own variables that were empty.
pub(crate) fn empty_settings() -> Vec<&'static str> {
    EMPTY
        .get()
        .into_iter()
        .flatten()
        .filter_map(|name| name.to_str())
        .filter(|name| name.starts_with("FRESHQ_"))
        .collect()
}

/// For the few settings whose absence would be dangerous to assume.
pub(crate) fn refuse_if_empty(name: &str) -> anyhow::Result<()> {
    anyhow::ensure!(!empty_settings().contains(&name), "{name} is empty: give it a value, or unset it");
    Ok(())
}

/// A user's program gets the environment as it was.
pub(crate) fn restore_for(command: &mut Command) {
    for name in EMPTY.get().into_iter().flatten() {
        if command.get_envs().all(|(set, _)| set != name) {
            command.env(name, "");
        }
    }
}
