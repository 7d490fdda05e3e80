//! Every queue and group, by id and by name. Each broker holds them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use freshq_protocol::QUEUE_MODE;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use uuid::Uuid;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::group::{Group, Notifiers, Schedule};
use crate::model::{GroupId, GroupRecord, IdMap, IdSet, Queue, QueueId, QueueRecord, Selector, id_ledgers};

pub struct Catalog {
    context: Arc<Context>,
    schedule: Arc<Schedule>,
    index: RwLock<Index>,
    /// For pops by namespace or task, which wait for queues that do not exist yet.
    family_notifiers: Mutex<Notifiers<Family>>,
}

#[derive(Default)]
struct Index {
    queues: IdMap<QueueId, Entry>,
    by_name: BTreeMap<Uuid, BTreeMap<String, QueueId>>,
    by_family: HashMap<Family, BTreeSet<QueueId>>,
    groups: IdMap<GroupId, Arc<Group>>,
    /// The groups that have a promise.
    promised: IdSet<GroupId>,
    /// The most groups that any queue has had.
    most_groups: usize,
    /// Queues that have changed, or whose groups have, since retention last looked.
    changed: IdSet<QueueId>,
}

struct Entry {
    queue: Arc<Queue>,
    groups: BTreeMap<Arc<str>, Arc<Group>>,
}

/// The queues that one pop can serve together.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Family {
    Namespace(Uuid, String),
    Task(Uuid, String),
}

impl Family {
    fn all_of(queue: &Queue) -> impl Iterator<Item = Self> {
        let namespace = (!queue.namespace.is_empty()).then(|| Self::Namespace(queue.tenant, queue.namespace.clone()));
        let task = (!queue.task.is_empty()).then(|| Self::Task(queue.tenant, queue.task.clone()));
        namespace.into_iter().chain(task)
    }

    /// The family that holds every queue which the selector matches.
    fn selected_by(tenant: Uuid, selector: Selector<'_>) -> Self {
        match selector.namespace {
            Some(namespace) => Self::Namespace(tenant, namespace.to_owned()),
            None => Self::Task(tenant, selector.task.unwrap_or_default().to_owned()),
        }
    }
}

impl Catalog {
    pub(crate) fn new(context: &Arc<Context>, schedule: &Arc<Schedule>) -> Self {
        Self {
            context: context.clone(),
            schedule: schedule.clone(),
            index: RwLock::default(),
            family_notifiers: Mutex::default(),
        }
    }

    pub fn queue(&self, id: QueueId) -> Option<Arc<Queue>> {
        Some(self.index.read().queues.get(&id)?.queue.clone())
    }

    pub fn queue_named(&self, tenant: Uuid, name: &str) -> Option<Arc<Queue>> {
        let index = self.index.read();
        let id = index.by_name.get(&tenant)?.get(name)?;
        Some(index.queues[id].queue.clone())
    }

    /// The same, for a request that fails if there is none.
    pub fn known_queue(&self, tenant: Uuid, name: &str) -> Result<Arc<Queue>> {
        self.queue_named(tenant, name).ok_or_else(|| Error::no_queue(name))
    }

    /// The same, but a queue that has only been popped or promised counts as none.
    pub fn listed_queue(&self, tenant: Uuid, name: &str) -> Result<Arc<Queue>> {
        self.queue_named(tenant, name).filter(|queue| queue.listed).ok_or_else(|| Error::no_queue(name))
    }

    /// None until a send has needed it.
    pub(crate) fn id_ledgers(&self) -> Option<Arc<Queue>> {
        self.queue_named(id_ledgers::TENANT, id_ledgers::NAME)
    }

    /// In the order of their names.
    pub fn queues_of(&self, tenant: Uuid) -> Vec<Arc<Queue>> {
        let index = self.index.read();
        let ids = index.by_name.get(&tenant).into_iter().flat_map(BTreeMap::values);
        ids.map(|id| index.queues[id].queue.clone()).collect()
    }

    /// By tenant and name.
    pub fn all_queues(&self) -> Vec<Arc<Queue>> {
        let index = self.index.read();
        index.by_name.values().flat_map(BTreeMap::values).map(|id| index.queues[id].queue.clone()).collect()
    }

    pub fn group(&self, id: GroupId) -> Option<Arc<Group>> {
        self.index.read().groups.get(&id).cloned()
    }

    pub fn group_named(&self, queue: QueueId, name: &str) -> Option<Arc<Group>> {
        self.index.read().queues.get(&queue)?.groups.get(name).cloned()
    }

    pub fn find_group(&self, tenant: Uuid, queue: &str, name: &str) -> Option<Arc<Group>> {
        self.group_named(self.queue_named(tenant, queue)?.id, name)
    }

    /// In the order of their names.
    pub fn groups_of(&self, queue: QueueId) -> Vec<Arc<Group>> {
        self.index.read().queues.get(&queue).map_or_else(Vec::new, |entry| entry.groups.values().cloned().collect())
    }

    pub fn group_count(&self, queue: QueueId) -> usize {
        self.index.read().queues.get(&queue).map_or(0, |entry| entry.groups.len())
    }

    /// The group of this name on each of the tenant's queues.
    pub fn groups_named(&self, tenant: Uuid, name: &str) -> Vec<Arc<Group>> {
        self.queues_of(tenant).iter().filter_map(|queue| self.group_named(queue.id, name)).collect()
    }

    pub fn has_promises(&self) -> bool {
        !self.index.read().promised.is_empty()
    }

    pub(crate) fn all_groups(&self) -> Vec<Arc<Group>> {
        self.index.read().groups.values().cloned().collect()
    }

    pub(crate) fn most_groups_on_a_queue(&self) -> usize {
        self.index.read().most_groups
    }

    pub(crate) fn select(&self, tenant: Uuid, selector: Selector<'_>) -> Vec<Arc<Queue>> {
        let index = self.index.read();
        let family = index.by_family.get(&Family::selected_by(tenant, selector)).into_iter().flatten();
        family.map(|id| &index.queues[id].queue).filter(|queue| selector.matches(queue)).cloned().collect()
    }

    /// All its waiters are woken when a queue that the selector may match is created or changed.
    pub(crate) fn selector_notifier(&self, tenant: Uuid, selector: Selector<'_>) -> Arc<Notify> {
        self.family_notifiers.lock().get_or_add(Family::selected_by(tenant, selector))
    }

    /// The groups that can share a lease with this one, itself included: those of its name on the queues of its
    /// namespace or its task.
    pub(crate) fn lease_sharers(&self, group: &Arc<Group>) -> Vec<Arc<Group>> {
        let queue = group.queue();
        let index = self.index.read();
        let mut related = BTreeSet::from([queue.id]);
        for family in Family::all_of(&queue) {
            related.extend(index.by_family.get(&family).into_iter().flatten());
        }
        related.iter().filter_map(|id| index.queues.get(id)?.groups.get(group.name())).cloned().collect()
    }

    pub(crate) fn take_changed_queues(&self) -> IdSet<QueueId> {
        std::mem::take(&mut self.index.write().changed)
    }

    /// Takes in queues as they were read, and drops those of `asked` that are not among them. Returns the groups
    /// whose backlog must be read.
    pub(crate) fn replace_queues(&self, asked: &[QueueId], records: Vec<QueueRecord>) -> Vec<Arc<Group>> {
        let mut index = self.index.write();
        let mut old_groups = IdMap::default();
        for id in asked {
            old_groups.extend(index.remove_queue(*id).into_iter().map(|group| (group.id(), group)));
        }
        let mut new_groups = Vec::new();
        for QueueRecord { queue, groups } in records {
            let queue = Arc::new(queue);
            index.add_queue(queue.clone());
            for record in groups {
                let old = old_groups.remove(&record.id);
                new_groups.extend(self.put_group(&mut index, old, &queue, record));
            }
            for notifier in Family::all_of(&queue).filter_map(|family| self.family_notifiers.lock().get(&family)) {
                notifier.notify_waiters();
            }
        }
        for deleted in old_groups.values() {
            deleted.close();
        }
        new_groups
    }

    /// Takes in groups that were created or changed. Returns those whose backlog must be read.
    pub(crate) fn replace_groups(&self, records: Vec<GroupRecord>) -> Vec<Arc<Group>> {
        let mut index = self.index.write();
        let mut new_groups = Vec::new();
        for record in records {
            let Some(queue) = index.queues.get(&record.queue).map(|entry| entry.queue.clone()) else { continue };
            let old = index.groups.get(&record.id).cloned();
            new_groups.extend(self.put_group(&mut index, old, &queue, record));
        }
        new_groups
    }

    /// Keeps the old group unless its revision has changed, which voids all that is known of its cursors.
    /// Returns the group if it is a new one.
    fn put_group(
        &self,
        index: &mut Index,
        old: Option<Arc<Group>>,
        queue: &Arc<Queue>,
        record: GroupRecord,
    ) -> Option<Arc<Group>> {
        let now = self.context.now();
        if let Some(old) = old {
            if old.record().revision == record.revision {
                old.change(now, |state| state.reconfigure(queue.clone(), Arc::new(record), now));
                index.add_group(old);
                return None;
            }
            old.close();
        }
        let closed = self.context.ended.child_token();
        let new = Arc::new(Group::new(queue.clone(), record, self.schedule.clone(), closed, now));
        index.add_group(new.clone());
        Some(new)
    }
}

/// Of a queue's groups, those whose backlog counts as the queue's own: the named ones or, if there is none, queue mode.
pub fn pacing_groups(groups: &[Arc<Group>]) -> Vec<Arc<Group>> {
    groups.iter().filter(|group| groups.len() == 1 || &**group.name() != QUEUE_MODE).cloned().collect()
}

impl Index {
    fn add_queue(&mut self, queue: Arc<Queue>) {
        self.by_name.entry(queue.tenant).or_default().insert(queue.name.clone(), queue.id);
        for family in Family::all_of(&queue) {
            self.by_family.entry(family).or_default().insert(queue.id);
        }
        self.changed.insert(queue.id);
        self.queues.insert(queue.id, Entry { queue, groups: BTreeMap::new() });
    }

    /// Returns its groups.
    fn remove_queue(&mut self, id: QueueId) -> Vec<Arc<Group>> {
        let Some(Entry { queue, groups }) = self.queues.remove(&id) else { return Vec::new() };
        self.changed.remove(&id);
        // Its name may have passed to a newer queue.
        if let Some(names) = self.by_name.get_mut(&queue.tenant).filter(|names| names.get(&queue.name) == Some(&id)) {
            names.remove(&queue.name);
        }
        for family in Family::all_of(&queue) {
            let members = self.by_family.entry(family.clone()).or_default();
            members.remove(&id);
            if members.is_empty() {
                self.by_family.remove(&family);
            }
        }
        groups.values().filter_map(|group| self.remove_group(group.id())).collect()
    }

    fn remove_group(&mut self, id: GroupId) -> Option<Arc<Group>> {
        self.promised.remove(&id);
        self.groups.remove(&id)
    }

    fn add_group(&mut self, group: Arc<Group>) {
        let Some(entry) = self.queues.get_mut(&group.queue_id()) else { return };
        let namesake = entry.groups.insert(group.name().clone(), group.clone());
        self.most_groups = self.most_groups.max(entry.groups.len());
        // The journal has yet to tell of the deletion of the group that had this name.
        if let Some(deleted) = namesake.filter(|namesake| namesake.id() != group.id()) {
            self.remove_group(deleted.id());
            deleted.close();
        }
        match group.record().promise {
            Some(_) => self.promised.insert(group.id()),
            None => self.promised.remove(&group.id()),
        };
        self.groups.insert(group.id(), group);
    }
}
