use freshq_engine::storage::StorageError;
use tokio_postgres::error::{DbError, SqlState};

/// Raised by `freshq.check_epoch`.
const WRONG_EPOCH: &str = "FQ001";
/// Raised when something that the caller relied on has changed.
const CONFLICT: &str = "FQ002";
/// Raised with a text for the user, when the present state does not allow what they ask.
const NOT_NOW: &str = "FQ003";
/// The classes of errors that a value causes: bad data, a broken constraint, a limit, and a trigger's refusal.
const CAUSED_BY_A_VALUE: [&str; 4] = ["22", "23", "54", "P0"];
const CONNECTION_EXCEPTION: &str = "08";

pub(crate) fn classify(error: tokio_postgres::Error) -> StorageError {
    // Only a plain ERROR says that the statement was rolled back. A FATAL can follow a commit.
    let is_rollback = |reply: &&DbError| reply.severity() == "ERROR" && class_of(reply) != CONNECTION_EXCEPTION;
    let Some(reply) = error.as_db_error().filter(is_rollback) else {
        return StorageError::Interrupted(with_causes(&error));
    };
    match reply.code() {
        code if code.code() == WRONG_EPOCH => StorageError::Restarted,
        code if code.code() == CONFLICT => StorageError::Conflict,
        code if code.code() == NOT_NOW => StorageError::NotNow(reply.message().to_owned()),
        &SqlState::LOCK_NOT_AVAILABLE | &SqlState::T_R_DEADLOCK_DETECTED => StorageError::Locked,
        _ if CAUSED_BY_A_VALUE.contains(&class_of(reply)) => StorageError::Rejected(reply.message().to_owned()),
        _ => StorageError::Failed(reply.message().to_owned()),
    }
}

/// The server may have become a standby, so a new connection must look for the primary.
pub(super) fn is_read_only(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION)
}

fn class_of(reply: &DbError) -> &str {
    reply.code().code().get(..2).unwrap_or_default()
}

pub(super) fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
