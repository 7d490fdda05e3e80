use std::time::Duration;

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

    pub(crate) fn database_away() -> Self {
        Self::Unavailable("the database is not available".to_owned())
    }

    /// A conditional write lost its race too many times in a row.
    pub(crate) fn contended() -> Self {
        Self::Unavailable("too many others are changing the same partition; try again".to_owned())
    }
}

impl From<freshq_store::Error> for Error {
    fn from(error: freshq_store::Error) -> Self {
        match error {
            freshq_store::Error::Damaged { .. } => Self::Damaged(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}
