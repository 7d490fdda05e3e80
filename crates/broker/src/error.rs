use std::time::Duration;

use freshq_engine::Error as EngineError;
use freshq_engine::storage::StorageError;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request was not served. The text is for the client.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    /// The present state does not allow it.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    TooLarge(String),
    /// Nothing was applied.
    #[error("{reason}")]
    Throttled { reason: String, retry_after: Duration },
    /// The outcome may be unknown.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Damaged(String),
}

impl Error {
    pub(crate) fn invalid(field: impl std::fmt::Display, problem: impl std::fmt::Display) -> Self {
        Self::Invalid(format!("{field}: {problem}"))
    }

    pub(crate) fn overloaded(reason: &str) -> Self {
        Self::Throttled { reason: format!("the broker is overloaded: {reason}"), retry_after: Duration::from_secs(1) }
    }
}

impl From<EngineError> for Error {
    fn from(error: EngineError) -> Self {
        let text = error.to_string();
        match error {
            EngineError::Invalid(_) | EngineError::Storage(StorageError::Rejected(_)) => Self::Invalid(text),
            EngineError::NotFound(_) => Self::NotFound(text),
            EngineError::Storage(StorageError::NotNow(_)) => Self::Conflict(text),
            EngineError::TooLarge(_) => Self::TooLarge(text),
            EngineError::Overloaded(reason) => Self::overloaded(reason),
            EngineError::Storage(StorageError::Damaged(_)) => Self::Damaged(text),
            EngineError::Contended | EngineError::Partial(_) | EngineError::Unavailable | EngineError::Storage(_) => {
                Self::Unavailable(text)
            }
        }
    }
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Self {
        EngineError::from(error).into()
    }
}
