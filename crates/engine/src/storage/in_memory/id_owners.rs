//! Ids that count once in a whole queue.

use std::collections::BTreeSet;

use super::tables::Tables;
use crate::model::{IdClaim, IdHash, IdOwner, QueueId};

impl Tables {
    pub(super) fn id_owner(&self, queue: QueueId, id: IdHash) -> Option<IdOwner> {
        self.id_owners.get(&(queue, id)).cloned()
    }

    pub(super) fn may_claim_ids(&self, claims: &[IdClaim]) -> bool {
        let mut named = BTreeSet::new();
        claims.iter().all(|claim| {
            let is_free = self.id_owner(claim.queue, claim.id).is_none_or(|old| Some(old.expires_at) == claim.replaces);
            is_free && named.insert((claim.queue, claim.id))
        })
    }

    pub(super) fn claim_ids(&mut self, claims: &[IdClaim]) {
        for claim in claims {
            let expires_at = self.now.plus(claim.window_seconds.into());
            let owner = IdOwner { partition_name: claim.partition_name.clone(), expires_at };
            self.id_owners.insert((claim.queue, claim.id), owner);
        }
    }
}
