use tokio_postgres::error::SqlState;

use crate::{Offset, PartitionId};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was sent, so nothing was applied.
    #[error("cannot reach the database: {0}")]
    Unreachable(String),
    /// The statement was rolled back.
    #[error("the database refused a statement: {0}")]
    Refused(String),
    /// The statement may or may not have committed.
    #[error("the connection to the database was lost: {0}")]
    Interrupted(String),
    /// The statement was rolled back, and what the caller remembers may no longer be true.
    #[error("the database server has restarted or changed")]
    Restarted,
    #[error("the segment of partition {partition} that ends at offset {next} is damaged: {cause}")]
    Damaged { partition: PartitionId, next: Offset, cause: &'static str },
    /// Trying again will not help.
    #[error("{0}")]
    Setup(String),
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(reply) if reply.code() == &SqlState::from_code("FQ001") => Self::Restarted,
            // A FATAL can follow a commit.
            Some(reply) if reply.severity() == "ERROR" && !reply.code().code().starts_with("08") => {
                Self::Refused(reply.message().to_owned())
            }
            _ => Self::Interrupted(with_causes(&error)),
        }
    }
}

pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
