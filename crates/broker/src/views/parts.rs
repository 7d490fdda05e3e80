//! What several views share.

use freshq_engine::Room;
use freshq_protocol::limits;
use serde_json::value::RawValue;

use crate::error::{Error, Result};

/// Something to show, with the memory that it takes.
pub(crate) struct Held<T> {
    pub(crate) value: T,
    pub(super) _room: Option<Room>,
}

pub(crate) fn page_size(limit: Option<u32>, default: u32) -> Result<u32> {
    match limit {
        None => Ok(default),
        Some(limit) if (1..=limits::BATCH as u32).contains(&limit) => Ok(limit),
        Some(_) => Err(Error::invalid("limit", format!("must be from 1 to {}", limits::BATCH))),
    }
}

/// An empty filter is no filter.
pub(crate) fn given(name: &Option<String>) -> Option<&str> {
    name.as_deref().filter(|name| !name.is_empty())
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// It stays out of any JSON tree, so that it keeps its digits.
pub(super) fn payload(bytes: &[u8]) -> Result<Box<RawValue>> {
    let parsed = freshq_engine::in_proportion_to(bytes.len(), || RawValue::from_string(text(bytes)));
    parsed.map_err(|error| Error::Damaged(format!("a stored payload is not JSON: {error}")))
}
