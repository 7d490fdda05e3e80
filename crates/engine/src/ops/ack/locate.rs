//! Finds the group that each set of acks is for.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshq_protocol::QUEUE_MODE;
use uuid::Uuid;

use super::set::{AckSet, Address};
use crate::error::Result;
use crate::group::Group;
use crate::model::{CursorKey, IdSet, Lease, LeaseId, Offset, QueueId, Span, Version};
use crate::session::Session;

/// Who sends acks, and the leases that hold for those which name none of their own.
pub(crate) struct Sender {
    tenant: Uuid,
    leases: Vec<Lease>,
    lease_ids: IdSet<LeaseId>,
}

impl Sender {
    pub(crate) fn new(tenant: Uuid, leases: &[Lease]) -> Self {
        Self { tenant, leases: leases.to_vec(), lease_ids: leases.iter().map(|lease| lease.id).collect() }
    }

    pub(super) fn named_lease(&self, address: Address<'_>, lease: LeaseId) -> NamedLease {
        match address.lease {
            Some(own) if own.id == lease => NamedLease::This,
            None if self.lease_ids.contains(&lease) => NamedLease::This,
            None if self.leases.is_empty() => NamedLease::None,
            _ => NamedLease::Another,
        }
    }
}

/// Which lease some acks claim to hold, compared with the one that their cursor is under.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NamedLease {
    This,
    Another,
    None,
}

/// A set with its group, if there is one.
pub(super) struct Located<'a> {
    pub(super) set: &'a AckSet<'a>,
    pub(super) group: Option<Arc<Group>>,
}

impl Located<'_> {
    pub(super) fn key(&self) -> Option<CursorKey> {
        Some(CursorKey { group: self.group.as_ref()?.id(), partition: self.set.address.partition })
    }

    pub(super) fn is_unordered(&self) -> bool {
        self.group.as_ref().is_some_and(|group| !group.is_ordered())
    }

    /// Whether it may be for a group that this broker has not heard of yet.
    pub(super) fn may_lack_its_group(&self, session: &Session) -> bool {
        let group_of_lease = self.set.address.lease.and_then(|lease| session.catalog.group(lease.group));
        self.group.is_none() || group_of_lease.is_none()
    }

    /// From its cursor to the last message that has been delivered. None if the cursor has not moved.
    pub(super) fn open_span(&self) -> Option<Span> {
        let partition = self.set.address.partition;
        let cursor = self.group.as_ref()?.read(|state| state.cursor(partition))?.cursor;
        let has_moved = cursor.version != Version::UNSTORED && cursor.position > Offset(0);
        has_moved.then(|| Span { partition, from: cursor.position, to: cursor.delivered_end() })
    }
}

pub(super) async fn locate<'a>(
    session: &Session,
    sender: &Sender,
    sets: &[&'a AckSet<'a>],
) -> Result<Vec<Located<'a>>> {
    let groups = find_groups(session, sender, &Vec::from_iter(sets.iter().map(|set| set.address))).await?;
    Ok(sets.iter().zip(groups).map(|(set, group)| Located { set, group }).collect())
}

async fn find_groups(session: &Session, sender: &Sender, addresses: &[Address<'_>]) -> Result<Vec<Option<Arc<Group>>>> {
    let mut groups: Vec<_> = addresses.iter().map(|address| group_of_lease(session, sender.tenant, *address)).collect();
    let unlocated: Vec<usize> = (0..groups.len()).filter(|index| groups[*index].is_none()).collect();
    if unlocated.is_empty() {
        return Ok(groups);
    }
    let partitions = unlocated.iter().map(|index| addresses[*index].partition).collect();
    let queues = Box::pin(session.queues_of_partitions(partitions)).await?;
    let senders_groups: BTreeSet<Arc<str>> =
        sender.leases.iter().filter_map(|lease| Some(session.catalog.group(lease.group)?.name().clone())).collect();
    for index in unlocated {
        let address = addresses[index];
        let queue = queues.get(&address.partition).and_then(|queue| session.catalog.queue(*queue));
        if let Some(queue) = queue.filter(|queue| queue.tenant == sender.tenant) {
            groups[index] = group_on_queue(session, queue.id, address, sender, &senders_groups);
        }
    }
    Ok(groups)
}

/// The usual case: the lease's own group has this partition in memory.
fn group_of_lease(session: &Session, tenant: Uuid, address: Address<'_>) -> Option<Arc<Group>> {
    let group = session.catalog.group(address.lease?.group)?;
    let is_named_alike = address.group.is_none_or(|name| name == &**group.name());
    let has_partition = group.read(|state| state.queue().tenant == tenant && state.knows(address.partition));
    (is_named_alike && has_partition).then_some(group)
}

fn group_on_queue(
    session: &Session,
    queue: QueueId,
    address: Address<'_>,
    sender: &Sender,
    senders_groups: &BTreeSet<Arc<str>>,
) -> Option<Arc<Group>> {
    let named = |name: &str| session.catalog.group_named(queue, name);
    match (address.group, address.lease) {
        (Some(name), _) => named(name),
        (None, Some(lease)) => named(session.catalog.group(lease.group)?.name()),
        (None, None) if sender.leases.is_empty() => named(QUEUE_MODE),
        (None, None) => {
            let is_held_by_sender = |group: &Arc<Group>| {
                group.read(|state| state.leases_on(address.partition).any(|lease| sender.lease_ids.contains(&lease)))
            };
            senders_groups.iter().filter_map(|name| named(name)).max_by_key(is_held_by_sender)
        }
    }
}
