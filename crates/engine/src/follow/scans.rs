//! Reads the whole backlog of groups that are new to this broker. Pops are served from each page as it comes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::model::{GroupId, IdMap, RangeKey};

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

/// Groups take turns page by page, so a small one never waits for all of a large one.
pub(crate) struct Scans {
    context: Arc<Context>,
    unfinished: Mutex<Unfinished>,
    has_work: Notify,
    /// Notified each time that a page cannot be read.
    failed: Notify,
}

#[derive(Default)]
struct Unfinished {
    scans: IdMap<GroupId, Scan>,
    /// The groups that a request is waiting for. They go first.
    awaited: VecDeque<GroupId>,
    /// It may also name groups that are awaited or finished.
    others: VecDeque<GroupId>,
}

#[derive(Clone)]
struct Scan {
    group: Arc<Group>,
    next_page: Page,
    is_awaited: bool,
}

/// Each names what it comes after. Ranges go first, since their messages are the older.
#[derive(Clone)]
enum Page {
    Ranges(Option<RangeKey>),
    Partitions(String),
}

impl Scans {
    pub(crate) fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), unfinished: Mutex::default(), has_work: Notify::new(), failed: Notify::new() }
    }

    pub(crate) fn add(&self, groups: Vec<Arc<Group>>) {
        let mut unfinished = self.unfinished.lock();
        for group in groups {
            unfinished.others.push_back(group.id());
            let next_page = if group.is_ordered() { Page::Partitions(String::new()) } else { Page::Ranges(None) };
            unfinished.scans.insert(group.id(), Scan { group, next_page, is_awaited: false });
            self.has_work.notify_one();
        }
    }

    /// Lets a group go before those that nobody is waiting for.
    pub(crate) fn hurry(&self, group: &Group) {
        if group.is_scanned() {
            return;
        }
        let mut unfinished = self.unfinished.lock();
        if let Some(scan) = unfinished.scans.get_mut(&group.id()).filter(|scan| !scan.is_awaited) {
            scan.is_awaited = true;
            unfinished.awaited.push_back(group.id());
        }
    }

    /// Returns once the group's backlog is known, or the group is closed. It does not wait out an outage.
    pub(crate) async fn wait_for(&self, group: &Group) -> Result<()> {
        if !group.is_scanned() {
            tokio::select! {
                biased;
                () = group.scanned() => {}
                () = self.failed.notified() => return Err(Error::Unavailable),
            }
        }
        self.context.check_not_ended()
    }

    pub(crate) async fn run(&self) {
        loop {
            let Some(scan) = self.unfinished.lock().next() else {
                self.has_work.notified().await;
                continue;
            };
            match self.read_page(&scan).await {
                Ok(next_page) => self.unfinished.lock().advance(&scan.group, next_page),
                Err(error) => {
                    self.context.stats().complain("cannot read a group's backlog", &error);
                    self.failed.notify_waiters();
                    self.unfinished.lock().advance(&scan.group, Some(scan.next_page));
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    /// Returns the next page, unless that was the last.
    async fn read_page(&self, Scan { group, next_page, .. }: &Scan) -> Result<Option<Page>> {
        match next_page {
            _ if group.is_closed() => Ok(None),
            Page::Ranges(after) => self.read_ranges(group, *after).await.map(Some),
            Page::Partitions(after) => self.read_partitions(group, after).await,
        }
    }

    async fn read_ranges(&self, group: &Group, after: Option<RangeKey>) -> Result<Page> {
        let page = self.context.storage().range_page(group.id(), after).await?;
        let now = self.context.now();
        group.change(now, |state| {
            for range in page.ranges {
                state.ranges_mut().merge_stored(range, now);
            }
        });
        Ok(page.resume_after.map_or(Page::Partitions(String::new()), |last| Page::Ranges(Some(last))))
    }

    async fn read_partitions(&self, group: &Group, after: &str) -> Result<Option<Page>> {
        let page = self.context.storage().backlog_page(group.queue_id(), group.id(), after).await?;
        let now = self.context.now();
        group.change(now, |state| {
            for position in page.positions {
                state.merge(position, now);
            }
        });
        if page.resume_after.is_none() {
            group.mark_scanned();
        }
        Ok(page.resume_after.map(Page::Partitions))
    }
}

impl Unfinished {
    fn next(&mut self) -> Option<Scan> {
        while let Some(id) = self.awaited.pop_front().or_else(|| self.others.pop_front()) {
            if let Some(scan) = self.scans.get(&id) {
                return Some(scan.clone());
            }
        }
        None
    }

    fn advance(&mut self, group: &Arc<Group>, next_page: Option<Page>) {
        // A successor with the same id may have taken its place meanwhile.
        let Some(scan) = self.scans.get_mut(&group.id()).filter(|scan| Arc::ptr_eq(&scan.group, group)) else { return };
        let Some(next_page) = next_page else {
            self.scans.remove(&group.id());
            return;
        };
        scan.next_page = next_page;
        let turns = if scan.is_awaited { &mut self.awaited } else { &mut self.others };
        turns.push_back(group.id());
    }
}
