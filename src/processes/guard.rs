//! A process beside `freshq work` or `freshq scale` that kills the running commands if that dies, even by `kill -9`.
//! Otherwise a command would still be running when its lease ends and its message starts elsewhere.

use std::collections::HashSet;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::Once;

use rustix::process::{Pid, Signal};
use tokio::signal::unix::{SignalKind, signal};

use super::tree::ProcessTree;

/// It does not have freshq's name, so that `killall freshq` leaves it to do its work.
const NAME: &std::ffi::CStr = c"command-guard";

/// The worker's end of the pipe to the guard. Each line is a process group's id: positive to watch it, and negative
/// to stop watching it.
pub(super) struct Guard(ChildStdin);

impl Guard {
    pub(super) fn start() -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0(&*NAME.to_string_lossy()).arg("work-guard").process_group(0);
        let mut guard = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self(guard.stdin.take().expect("it is piped")))
    }

    pub(super) fn watch(&self, group: Pid) {
        self.tell(group.as_raw_pid());
    }

    pub(super) fn release(&self, group: Pid) {
        self.tell(-group.as_raw_pid());
    }

    fn tell(&self, number: i32) {
        static WARNING: Once = Once::new();
        if (&self.0).write_all(format!("{number}\n").as_bytes()).is_err() {
            WARNING.call_once(|| tracing::warn!("the guard has gone, so commands would outlive a kill of this worker"));
        }
    }
}

/// What the guard itself does. Its input ends when the worker does, however that comes about.
pub(crate) fn run() -> anyhow::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::thread::set_name(NAME)?;
    // A platform sends these to every process, and the guard must outlast the worker.
    for ignored in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        drop(signal(ignored)?);
    }
    let mut watched = HashSet::new();
    for line in io::stdin().lines().map_while(Result::ok) {
        match line.parse::<i32>()? {
            group @ 1.. => watched.insert(group),
            released => watched.remove(&-released),
        };
    }
    for group in watched.into_iter().filter_map(Pid::from_raw) {
        ProcessTree::new(group).signal(Signal::KILL);
    }
    Ok(())
}
