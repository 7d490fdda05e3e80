//! Finds PostgreSQL's programs, and runs them as a user whom they accept.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use nix::unistd::{Uid, User};

use crate::download;

const OLDEST_MAJOR: u32 = 15;
const HOW_TO_INSTALL: &str = "install PostgreSQL 15 or later (`apt install postgresql`, `dnf install postgresql-server` \
    or `brew install postgresql@18`), or pass --database-url";

/// A folder that holds a working `postgres` and `initdb`.
#[derive(Clone, Debug)]
pub struct Programs {
    folder: PathBuf,
    major: u32,
}

impl Programs {
    /// The newest version on this machine, or `major` if given. `FRESHQ_POSTGRES_BIN` names the folder instead.
    pub fn find(major: Option<u32>, downloads: Option<&Path>) -> Result<Self> {
        let chosen = env::var_os("FRESHQ_POSTGRES_BIN").map(PathBuf::from);
        let folders = chosen.clone().map_or_else(|| usual_folders(downloads), |folder| vec![folder]);
        let working = folders.into_iter().filter_map(|folder| Self::at(folder).ok());
        let fitting = working.filter(|found| major.map_or(found.major >= OLDEST_MAJOR, |major| found.major == major));
        let wanted = major.map_or(format!("{OLDEST_MAJOR} or later"), |major| format!("{major}, which made this data"));
        fitting.max_by_key(|found| found.major).with_context(|| match chosen {
            Some(folder) => format!("FRESHQ_POSTGRES_BIN: {} holds no PostgreSQL {wanted}", folder.display()),
            None => format!("found no PostgreSQL {wanted}"),
        })
    }

    pub(crate) async fn find_or_download(major: Option<u32>, downloads: &Path) -> Result<Self> {
        let missing = match Self::find(major, Some(downloads)) {
            Ok(found) => return Ok(found),
            Err(missing) if env::var_os("FRESHQ_POSTGRES_BIN").is_some() => return Err(missing),
            Err(missing) => missing,
        };
        if major.is_some_and(|major| major != download::MAJOR) {
            bail!("{missing}: install that version");
        }
        let fetched = download::fetch(download::RELEASES, downloads).await.and_then(Self::at);
        fetched.map_err(|error| anyhow::anyhow!("{missing}, and could not download it ({error:#}): {HOW_TO_INSTALL}"))
    }

    pub fn at(folder: PathBuf) -> Result<Self> {
        let mut programs = Self { folder, major: 0 };
        anyhow::ensure!(programs.folder.join("initdb").exists(), "{} has no initdb", programs.folder.display());
        let output = programs.command("postgres")?.arg("--version").output()?;
        // As in "postgres (PostgreSQL) 15.18 (Debian 15.18-0)".
        let banner = String::from_utf8_lossy(&output.stdout);
        let major = banner.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok());
        programs.major =
            major.with_context(|| format!("postgres does not run: {}", String::from_utf8_lossy(&output.stderr)))?;
        Ok(programs)
    }

    pub fn major(&self) -> u32 {
        self.major
    }

    /// A command for one of the programs, with a clean environment and never as root.
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(self.folder.join(program));
        command.env_clear().env("LC_ALL", "C").current_dir("/");
        if let Some(user) = stand_in()? {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        Ok(command)
    }

    /// Gives a file or folder to the user that the programs run as.
    pub fn hand_over(path: &Path) -> Result<()> {
        if let Some(user) = stand_in()? {
            std::os::unix::fs::chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
        }
        Ok(())
    }
}

/// Who runs PostgreSQL in place of root, which it refuses.
fn stand_in() -> Result<Option<User>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok()?);
    user.map(Some).context("PostgreSQL does not run as root, and there is no user named postgres or nobody")
}

fn usual_folders(downloads: Option<&Path>) -> Vec<PathBuf> {
    let parents = [
        ("/usr/lib/postgresql", ""),
        ("/usr", "pgsql-"),
        ("/opt/homebrew/opt", "postgresql"),
        ("/usr/local/opt", "postgresql"),
        ("/Applications/Postgres.app/Contents/Versions", ""),
    ];
    let parents = parents.map(|(parent, prefix)| (Path::new(parent), prefix));
    let mut folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    for (parent, prefix) in parents.into_iter().chain(downloads.map(|folder| (folder, "postgresql-"))) {
        let entries = parent.read_dir().into_iter().flatten().flatten();
        let versions = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        folders.extend(versions.map(|entry| entry.path().join("bin")));
    }
    folders
}
