use crate::storage::StorageError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the engine did not do what it was asked. Each front maps these to its own protocol. The text is for the client.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// It can never pass.
    #[error("{0}")]
    TooLarge(String),
    /// Nothing was applied, and it may pass later.
    #[error("the broker is overloaded: {0}")]
    Overloaded(&'static str),
    /// It waited for a lock, or lost races against other writers, for too long.
    #[error("another transaction is holding or changing the same partition or queue; try again")]
    Contended,
    /// Some parts were committed before the others failed.
    #[error("only a part of the request was applied: {0}")]
    Partial(Box<Self>),
    /// The engine has no session just now, or its session ended during the request.
    #[error("the database is not available")]
    Unavailable,
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl Error {
    pub(crate) fn no_queue(name: &str) -> Self {
        Self::NotFound(format!("there is no queue named {name:?}"))
    }

    /// Whether the storage as a whole is at fault, and not something that belongs to one request.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Unavailable => true,
            Self::Partial(cause) => cause.is_outage(),
            Self::Storage(error) => matches!(
                error,
                StorageError::Unreachable(_)
                    | StorageError::Failed(_)
                    | StorageError::Interrupted(_)
                    | StorageError::Restarted
            ),
            _ => false,
        }
    }

    /// Whether nothing was applied because of another writer, so that reading again and retrying may work.
    pub(crate) fn is_contention(&self) -> bool {
        matches!(self, Self::Storage(StorageError::Conflict | StorageError::Locked))
    }

    /// The error of a request that may have committed a part already. It must not promise that nothing was applied.
    pub(crate) fn after_commit(self, has_committed: bool) -> Self {
        if has_committed { Self::Partial(Box::new(self)) } else { self }
    }
}
