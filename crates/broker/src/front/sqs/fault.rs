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

/// What an error is called on the wire.
pub(super) struct Names {
    /// For `__type`.
    pub(super) kind: String,
    /// Its name in SQS's older protocol, which programs still compare.
    pub(super) code: String,
}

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
    ResourceNotFound,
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
            Self::ReceiptHandleIsInvalid | Self::ResourceNotFound => StatusCode::NOT_FOUND,
            Self::RequestThrottled | Self::AccessDenied | Self::UnrecognizedClient | Self::InvalidSignature => {
                StatusCode::FORBIDDEN
            }
            Self::ServiceUnavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        }
    }

    pub(super) fn names(self) -> Names {
        let sqs = |name: &str, code: &str| Names { kind: format!("com.amazonaws.sqs#{name}"), code: code.to_owned() };
        let plain = |name: &str| sqs(name, name);
        let prefixed = |name: &str| sqs(name, &format!("AWS.SimpleQueueService.{name}"));
        let common = |name: &str, code: &str| Names {
            kind: format!("com.amazon.coral.service#{name}Exception"),
            code: code.to_owned(),
        };
        match self {
            Self::QueueDoesNotExist => sqs("QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue"),
            Self::QueueNameExists => sqs("QueueNameExists", "QueueAlreadyExists"),
            Self::InvalidAttributeName => plain("InvalidAttributeName"),
            Self::InvalidAttributeValue => plain("InvalidAttributeValue"),
            Self::InvalidMessageContents => plain("InvalidMessageContents"),
            Self::EmptyBatchRequest => prefixed("EmptyBatchRequest"),
            Self::TooManyEntriesInBatchRequest => prefixed("TooManyEntriesInBatchRequest"),
            Self::InvalidBatchEntryId => prefixed("InvalidBatchEntryId"),
            Self::BatchEntryIdsNotDistinct => prefixed("BatchEntryIdsNotDistinct"),
            Self::BatchRequestTooLong => prefixed("BatchRequestTooLong"),
            Self::UnsupportedOperation => prefixed("UnsupportedOperation"),
            Self::ReceiptHandleIsInvalid => plain("ReceiptHandleIsInvalid"),
            Self::ResourceNotFound => plain("ResourceNotFoundException"),
            Self::RequestThrottled => plain("RequestThrottled"),
            Self::MissingRequiredParameter => common("MissingRequiredParameter", "MissingParameter"),
            Self::InvalidParameterValue => common("InvalidParameterValue", "InvalidParameterValue"),
            Self::UnknownOperation => common("UnknownOperation", "InvalidAction"),
            Self::Serialization => common("Serialization", "MalformedInput"),
            Self::AccessDenied => common("AccessDenied", "AccessDenied"),
            Self::UnrecognizedClient => common("UnrecognizedClient", "InvalidClientTokenId"),
            Self::InvalidSignature => common("InvalidSignature", "SignatureDoesNotMatch"),
            Self::ServiceUnavailable => common("ServiceUnavailable", "ServiceUnavailable"),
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
