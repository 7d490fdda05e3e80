//! A send whose ids count once in the whole queue.
//!
//! The queue's ledger names each id's owner: the partition that was the last to store it. A repeat is sent there, and
//! is dropped like any duplicate. Only the owner can say whether it still has the id, so an old entry does no harm.

use foldhash::HashMap;

use super::ledger::{LedgerCheck, Owners};
use crate::append::{Duplicates, Message, Placed, sort_by_partition};
use crate::error::Result;
use crate::model::{Commit, IdHash, IfMissing, Queue};
use crate::ops::drafts::WholeDraft;
use crate::retry::Retries;
use crate::session::Session;
use crate::storage::StorageError;

/// One commit appends the new messages, and enters their ids in the queue's ledger.
///
/// Most repeats go to their owner anyway, so the first try only asks whether the ledger has an id. Later tries read who
/// owns it. They also read each head again, after the ledger, so that an owner's head is never behind its entry.
pub(super) async fn send_once_in_queue(
    session: &Session,
    queue: &Queue,
    messages: &[Message<'_>],
    retries: Retries,
) -> Result<Vec<Placed>> {
    let ledger = LedgerCheck::new(session, queue, messages, &retries).await?;
    let ids = ledger.ids();
    let knows_owners = retries.is_retrying();
    let owners = if knows_owners { ledger.owners(session).await? } else { Owners::default() };
    let routed = route(session, messages, ids, &owners, &retries).await?;
    let parts = sort_by_partition(&routed, IfMissing::Refuse)?;
    let draft = WholeDraft::new(session, &parts, Duplicates::Drop, &retries).await?;

    let mut new_indexes = Vec::with_capacity(ids.len());
    for (index, stored) in draft.stored().into_iter().enumerate() {
        let is_first_of_its_id = !ids[..index].contains(&ids[index]);
        if stored.is_some() || !is_first_of_its_id {
            continue;
        }
        let may_have_an_owner = !knows_owners && ledger.has(ids[index]);
        let owner_has_just_forgotten_it = routed[index].partition != messages[index].partition;
        // Either way, the next try reads the owners afresh.
        if may_have_an_owner || owner_has_just_forgotten_it {
            return Err(StorageError::Conflict.into());
        }
        new_indexes.push(index);
    }
    let appends = Vec::from_iter(ledger.append(&new_indexes));
    Ok(draft.commit(session, Commit { appends, ..Commit::whole() }).await?.placed)
}

/// Addresses each repeat to the partition that has its id, or is about to. An owner may have forgotten the id: at the
/// end of its own window, in a purge, or when its queue was deleted.
async fn route<'a>(
    session: &Session,
    messages: &[Message<'a>],
    ids: &[IdHash],
    owners: &'a Owners,
    retries: &Retries,
) -> Result<Vec<Message<'a>>> {
    let mut routed = messages.to_vec();
    if !owners.is_empty() {
        for (message, id) in routed.iter_mut().zip(ids) {
            if let Some(owner) = owners.get(id) {
                message.partition = owner;
            }
        }
        let parts = sort_by_partition(&routed, IfMissing::Refuse)?;
        let stored = WholeDraft::new(session, &parts, Duplicates::Drop, retries).await?.stored();
        for index in (0..routed.len()).filter(|index| stored[*index].is_none()) {
            routed[index] = messages[index];
        }
    }
    let mut partition_of_first = HashMap::default();
    for (message, id) in routed.iter_mut().zip(ids) {
        message.partition = partition_of_first.entry(id).or_insert(message.partition);
    }
    Ok(routed)
}
