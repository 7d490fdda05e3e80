use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::TempDir;

use crate::Programs;

/// A socket's whole path must fit in 104 bytes on some systems.
const SOCKET_FOLDER_BYTES: usize = 85;
const POLL: Duration = Duration::from_millis(10);

/// Root's home is closed to the user that PostgreSQL runs as, so root's data lives elsewhere.
pub fn default_data_dir() -> Result<PathBuf> {
    if Uid::effective().is_root() {
        return Ok("/var/lib/freshq".into());
    }
    let data_home = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from);
    let data_home = data_home.or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    Ok(data_home.context("there is no home folder: pass --data-dir")?.join("freshq"))
}

/// A running server. Dropping it shuts the server down cleanly.
#[derive(Debug)]
pub struct LocalPostgres {
    process: Child,
    url: String,
    _lock: File,
    _short_socket_folder: Option<TempDir>,
}

impl LocalPostgres {
    /// Starts the cluster in `folder`, creating it first if need be.
    pub async fn start(folder: &Path) -> Result<Self> {
        let folder = std::path::absolute(folder)?;
        let lock = fs::create_dir_all(&folder).and_then(|()| File::create(folder.join("lock")));
        let lock = lock.with_context(|| format!("cannot write to {}: pass another --data-dir", folder.display()))?;
        ensure!(lock.try_lock().is_ok(), "another freshq is using {}", folder.display());

        let data = folder.join("postgres");
        let major = fs::read_to_string(data.join("PG_VERSION")).ok().and_then(|text| text.trim().parse().ok());
        let programs = Programs::find_or_download(major, &folder).await?;
        if major.is_none() {
            initialise(&programs, &data)?;
        }
        stop_survivor(&programs, &data)?;

        let short_socket_folder = (data.as_os_str().len() > SOCKET_FOLDER_BYTES).then(private_temp_dir).transpose()?;
        let sockets = short_socket_folder.as_ref().map_or(data.as_path(), TempDir::path);
        let log = folder.join("postgres.log");
        let mut command = programs.command("postgres")?;
        command.arg("-D").arg(&data).arg("-k").arg(format!("\"{}\"", sockets.display())).arg("--listen_addresses=");
        // In a process group of its own, so that Ctrl-C drains the broker before the server stops.
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?).process_group(0);
        let host = utf8_percent_encode(&sockets.to_string_lossy(), NON_ALPHANUMERIC).to_string();
        let url = format!("postgres://freshq@{host}/postgres");
        let mut server =
            Self { process: command.spawn()?, url, _lock: lock, _short_socket_folder: short_socket_folder };

        while !server.is_ready(&data) {
            if server.process.try_wait()?.is_some() {
                bail!("PostgreSQL did not start: {}", fs::read_to_string(&log)?.trim());
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(server)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    fn is_ready(&self, data: &Path) -> bool {
        let status = fs::read_to_string(data.join("postmaster.pid")).unwrap_or_default();
        let lines: Vec<_> = status.lines().map(str::trim).collect();
        lines.first() == Some(&self.process.id().to_string().as_str()) && lines.get(7) == Some(&"ready")
    }
}

impl Drop for LocalPostgres {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            let _ = kill(Pid::from_raw(self.process.id() as i32), Signal::SIGINT);
            let _ = self.process.wait();
        }
    }
}

/// Builds the cluster beside its place and then renames it, so that an interrupted start leaves no half of one.
fn initialise(programs: &Programs, data: &Path) -> Result<()> {
    let draft = data.with_extension("new");
    let _ = fs::remove_dir_all(&draft);
    DirBuilder::new().mode(0o700).create(&draft)?;
    Programs::hand_over(&draft)?;
    let options = ["--username=freshq", "--auth=trust", "--encoding=UTF8", "--locale=C"];
    let output = programs.command("initdb")?.args(options).arg(&draft).output()?;
    if !output.status.success() {
        let hint = "As root, PostgreSQL runs as another user, who must be able to enter every parent of --data-dir.";
        let hint = if Uid::effective().is_root() { hint } else { "" };
        bail!("initdb failed: {}\n{hint}", String::from_utf8_lossy(&output.stderr).trim());
    }
    fs::write(draft.join("postgresql.conf"), "shared_buffers = 256MB\nmax_wal_size = 4GB\n")?;
    Ok(fs::rename(draft, data)?)
}

/// A killed broker leaves its server running. The folder's lock shows that nobody else uses it.
fn stop_survivor(programs: &Programs, data: &Path) -> Result<()> {
    let pid_file = data.join("postmaster.pid");
    let Ok(status) = fs::read_to_string(&pid_file) else { return Ok(()) };
    // After a reboot the recorded process id may be another program's, so ask the socket first.
    let socket = Path::new(status.lines().nth(4).unwrap_or_default()).join(".s.PGSQL.5432");
    if std::os::unix::net::UnixStream::connect(socket).is_ok() {
        programs.command("pg_ctl")?.args(["stop", "--mode=fast", "--timeout=600", "-D"]).arg(data).output()?;
    } else if status.lines().nth(7).map(str::trim) == Some("ready") {
        fs::remove_file(pid_file)?;
    }
    Ok(())
}

fn private_temp_dir() -> Result<TempDir> {
    use std::os::unix::fs::PermissionsExt;
    let folder =
        tempfile::Builder::new().prefix("freshq-").permissions(PermissionsExt::from_mode(0o700)).tempdir_in("/tmp")?;
    Programs::hand_over(folder.path())?;
    Ok(folder)
}
