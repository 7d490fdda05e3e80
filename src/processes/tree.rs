//! A command with all that it has started. Most of that shares its process group, but programs such as `timeout` make
//! groups of their own.

use std::collections::HashSet;

use rustix::process::{Pid, Signal, kill_process_group};

pub(super) struct ProcessTree {
    /// Any of these may lead a process group.
    seen: HashSet<Pid>,
}

impl ProcessTree {
    pub(super) fn new(leader: Pid) -> Self {
        Self { seen: HashSet::from([leader]) }
    }

    /// It remembers the descendants that it finds, since a signal may end the parents that lead to them.
    pub(super) fn signal(&mut self, signal: Signal) {
        let mut unvisited = Vec::from_iter(self.seen.iter().copied());
        while let Some(parent) = unvisited.pop() {
            unvisited.extend(children_of(parent).filter(|child| self.seen.insert(*child)));
        }
        for process in &self.seen {
            // It fails for one that leads no group, or whose group has ended.
            let _ = kill_process_group(*process, signal);
        }
    }
}

/// None where the system has no `/proc`.
fn children_of(parent: Pid) -> impl Iterator<Item = Pid> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", parent.as_raw_pid())).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
    lists.flat_map(|list| Vec::from_iter(list.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?))))
}
