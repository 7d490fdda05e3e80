//! SQS's errors. SDKs choose an exception by its type, and decide by its code whether to try again.

use std::fmt::Display;

use hyper::StatusCode;

use crate::error::Error;

pub(super) type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub(super) kind: Kind,
    pub(super) message: String,
}

/// Each has the name of its type, without `Exception` for those that all of AWS shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    QueueDoesNotExist,
    QueueNameExists,
    InvalidAttributeName,
    InvalidAttributeValue,
    InvalidMessageContents,
    EmptyBatchRequest,
    TooManyEntriesInBatchRequest,
    InvalidBatchEntryId,
    BatchEntryIdsNotDistinct,
    BatchRequestTooLong,
    UnsupportedOperation,
    ReceiptHandleIsInvalid,
    ResourceNotFoundException,
    RequestThrottled,
    MissingRequiredParameter,
    InvalidParameterValue,
    UnknownOperation,
    Serialization,
    AccessDenied,
    UnrecognizedClient,
    InvalidSignature,
    ServiceUnavailable,
}

impl Kind {
    pub(super) fn because(self, message: impl Display) -> Fault {
        Fault { kind: self, message: message.to_string() }
    }

    pub(super) fn status(self) -> StatusCode {
        match self {
            Self::ReceiptHandleIsInvalid | Self::ResourceNotFoundException => StatusCode::NOT_FOUND,
            Self::RequestThrottled | Self::AccessDenied | Self::UnrecognizedClient | Self::InvalidSignature => {
                StatusCode::FORBIDDEN
            }
            Self::ServiceUnavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        }
    }

    pub(super) fn type_name(self) -> String {
        match self {
            Self::MissingRequiredParameter
            | Self::InvalidParameterValue
            | Self::UnknownOperation
            | Self::Serialization
            | Self::AccessDenied
            | Self::UnrecognizedClient
            | Self::InvalidSignature
            | Self::ServiceUnavailable => format!("com.amazon.coral.service#{self:?}Exception"),
            _ => format!("com.amazonaws.sqs#{self:?}"),
        }
    }

    /// Its name in SQS's older protocol, which programs still compare.
    pub(super) fn code(self) -> String {
        match self {
            Self::QueueDoesNotExist => "AWS.SimpleQueueService.NonExistentQueue".to_owned(),
            Self::QueueNameExists => "QueueAlreadyExists".to_owned(),
            Self::MissingRequiredParameter => "MissingParameter".to_owned(),
            Self::UnknownOperation => "InvalidAction".to_owned(),
            Self::Serialization => "MalformedInput".to_owned(),
            Self::UnrecognizedClient => "InvalidClientTokenId".to_owned(),
            Self::InvalidSignature => "SignatureDoesNotMatch".to_owned(),
            Self::EmptyBatchRequest
            | Self::TooManyEntriesInBatchRequest
            | Self::InvalidBatchEntryId
            | Self::BatchEntryIdsNotDistinct
            | Self::BatchRequestTooLong
            | Self::UnsupportedOperation => format!("AWS.SimpleQueueService.{self:?}"),
            _ => format!("{self:?}"),
        }
    }

    /// Whether the same request may pass later.
    pub(super) fn is_temporary(self) -> bool {
        matches!(self, Self::RequestThrottled | Self::ServiceUnavailable)
    }
}

impl Fault {
    pub(super) fn invalid(field: &str, problem: impl Display) -> Self {
        Kind::InvalidParameterValue.because(format!("{field}: {problem}"))
    }

    pub(super) fn missing(field: &str) -> Self {
        Kind::MissingRequiredParameter.because(format!("{field}: is missing or empty"))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Invalid(_) | Error::TooLarge(_) => Kind::InvalidParameterValue,
            Error::Unauthenticated(_) | Error::Forbidden(_) => Kind::AccessDenied,
            Error::NotFound(_) => Kind::QueueDoesNotExist,
            Error::Conflict(_) => Kind::UnsupportedOperation,
            Error::Throttled { .. } => Kind::RequestThrottled,
            Error::Unavailable(_) | Error::Damaged(_) => Kind::ServiceUnavailable,
        };
        kind.because(error)
    }
}

impl From<freshq_engine::Error> for Fault {
    fn from(error: freshq_engine::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<freshq_engine::storage::StorageError> for Fault {
    fn from(error: freshq_engine::storage::StorageError) -> Self {
        Error::from(error).into()
    }
}
