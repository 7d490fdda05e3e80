//! Starts commands, each in a process group of its own, and reaps them and whatever they leave behind. In a container
//! there may be no other process to do that.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, test_kill_process_group, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::guard::Guard;
use super::tree::ProcessTree;
use crate::environment;

pub(crate) struct Children {
    guard: Arc<Guard>,
    /// Who waits for each command's status.
    awaited: Mutex<HashMap<Pid, oneshot::Sender<ExitStatus>>>,
}

pub(crate) struct Child {
    /// Only its pipes are of use, since it is reaped here.
    pub(crate) pipes: std::process::Child,
    pub(crate) status: oneshot::Receiver<ExitStatus>,
    pub(crate) group: ProcessGroup,
}

/// A command and all that it has started. Dropping this kills them, unless they have been spared.
pub(crate) struct ProcessGroup {
    leader: Pid,
    tree: ProcessTree,
    guard: Arc<Guard>,
    pub(crate) is_spared: bool,
}

impl Children {
    pub(crate) fn start() -> io::Result<Arc<Self>> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let mut child_ended = signal(SignalKind::child())?;
        let children = Arc::new(Self { guard: Guard::start()?.into(), awaited: Mutex::default() });
        let reaper = children.clone();
        tokio::spawn(async move {
            while child_ended.recv().await.is_some() {
                reaper.reap();
            }
        });
        Ok(children)
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        environment::restore_for(command);
        // The lock keeps the child from being reaped before it is known.
        let mut awaited = self.awaited.lock();
        let child = command.process_group(0).spawn()?;
        let leader = Pid::from_child(&child);
        let group =
            ProcessGroup { leader, tree: ProcessTree::new(leader), guard: self.guard.clone(), is_spared: false };
        self.guard.watch(leader);
        let (sender, status) = oneshot::channel();
        awaited.insert(leader, sender);
        Ok(Child { pipes: child, status, group })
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

impl ProcessGroup {
    /// Only to the command itself, which must not have ended.
    pub(crate) fn signal_leader(&self, signal: Signal) {
        let _ = kill_process(self.leader, signal);
    }

    pub(crate) fn has_members(&self) -> bool {
        test_kill_process_group(self.leader).is_ok()
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        self.tree.signal(signal);
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if !self.is_spared {
            self.signal(Signal::KILL);
        }
        self.guard.release(self.leader);
    }
}
