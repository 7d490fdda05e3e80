//! Starts commands, each in a process group of its own, and reaps them and whatever they leave behind. In a container
//! there may be no other process to do that.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions, wait};
use tokio::process::{ChildStderr, ChildStdin};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::guard::Guard;
use super::tree::ProcessTree;

pub(super) struct Children {
    guard: Guard,
    /// Who waits for each command's status.
    awaited: Mutex<HashMap<Pid, oneshot::Sender<ExitStatus>>>,
}

pub(super) struct Child<'a> {
    pub(super) stdin: ChildStdin,
    pub(super) stderr: ChildStderr,
    pub(super) status: oneshot::Receiver<ExitStatus>,
    pub(super) group: ProcessGroup<'a>,
}

/// A command and all that it has started. Dropping this kills them, unless they have been spared.
pub(super) struct ProcessGroup<'a> {
    leader: Pid,
    tree: ProcessTree,
    guard: &'a Guard,
    pub(super) is_spared: bool,
}

impl Children {
    pub(super) fn start() -> io::Result<Arc<Self>> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let mut child_ended = signal(SignalKind::child())?;
        let children = Arc::new(Self { guard: Guard::start()?, awaited: Mutex::default() });
        let reaper = children.clone();
        tokio::spawn(async move {
            while child_ended.recv().await.is_some() {
                reaper.reap();
            }
        });
        Ok(children)
    }

    pub(super) fn spawn(&self, command: &mut Command) -> io::Result<Child<'_>> {
        // The lock keeps the child from being reaped before it is known.
        let mut awaited = self.awaited.lock();
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()?;
        let leader = Pid::from_child(&child);
        let group = ProcessGroup { leader, tree: ProcessTree::new(leader), guard: &self.guard, is_spared: false };
        self.guard.watch(leader);
        let (sender, status) = oneshot::channel();
        awaited.insert(leader, sender);
        let (stdin, stderr) = child.stdin.take().zip(child.stderr.take()).expect("both are piped");
        Ok(Child { stdin: ChildStdin::from_std(stdin)?, stderr: ChildStderr::from_std(stderr)?, status, group })
    }

    fn reap(&self) {
        let mut awaited = self.awaited.lock();
        while let Ok(Some((child, status))) = wait(WaitOptions::NOHANG) {
            if let Some(sender) = awaited.remove(&child) {
                let _ = sender.send(ExitStatus::from_raw(status.as_raw()));
            }
        }
    }
}

impl ProcessGroup<'_> {
    pub(super) fn signal(&mut self, signal: Signal) {
        self.tree.signal(signal);
    }
}

impl Drop for ProcessGroup<'_> {
    fn drop(&mut self) {
        if !self.is_spared {
            self.signal(Signal::KILL);
        }
        self.guard.release(self.leader);
    }
}
