use std::sync::Arc;

use crate::commit::outcome::Outcome;
use crate::model::{Append, Offset, OpenRange, RangeKey};
use crate::storage::StorageError;

/// What the broker has learnt while the commits waited.
pub(in crate::commit) trait Latest {
    /// Carries an append's check for duplicates on, as far as memory allows. None means that it must be checked again.
    fn extend_check(&self, append: &Append, checked_up_to: Offset) -> Option<Offset>;

    fn range(&self, key: RangeKey) -> Option<Arc<OpenRange>>;
}

/// Why a part is not in the merged commit.
#[derive(Clone, Copy)]
pub(super) enum LeftOut {
    Stale,
    Locked,
}

impl LeftOut {
    pub(super) fn outcome<T>(self) -> Outcome<T> {
        match self {
            Self::Stale => Outcome::Stale,
            Self::Locked => Outcome::Locked,
        }
    }

    pub(super) fn error(self) -> StorageError {
        match self {
            Self::Stale => StorageError::Conflict,
            Self::Locked => StorageError::Locked,
        }
    }
}
