use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use freshq_store::{Queue, QueueId};
use uuid::Uuid;

/// Every queue, by id and by name.
#[derive(Default)]
pub(crate) struct Catalog {
    by_id: HashMap<QueueId, Arc<Queue>>,
    by_name: HashMap<Uuid, BTreeMap<String, Arc<Queue>>>,
}

impl Catalog {
    pub(crate) fn get(&self, id: QueueId) -> Option<&Arc<Queue>> {
        self.by_id.get(&id)
    }

    pub(crate) fn named(&self, tenant: Uuid, name: &str) -> Option<&Arc<Queue>> {
        self.by_name.get(&tenant)?.get(name)
    }

    /// In the order of their names.
    pub(crate) fn of_tenant(&self, tenant: Uuid) -> impl Iterator<Item = &Arc<Queue>> {
        self.by_name.get(&tenant).into_iter().flat_map(BTreeMap::values)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.by_name.values().flat_map(BTreeMap::values)
    }

    pub(super) fn insert(&mut self, queue: Arc<Queue>) {
        self.by_name.entry(queue.tenant).or_default().insert(queue.name.clone(), queue.clone());
        self.by_id.insert(queue.id, queue);
    }

    pub(super) fn remove(&mut self, id: QueueId) -> Option<Arc<Queue>> {
        let queue = self.by_id.remove(&id)?;
        let names = self.by_name.get_mut(&queue.tenant)?;
        // The name may have passed to a newer queue.
        if names.get(&queue.name).is_some_and(|named| named.id == id) {
            names.remove(&queue.name);
        }
        Some(queue)
    }
}
