//! What a message may carry besides its payload.

use std::collections::BTreeMap;
use std::ops::Not;

use freshq_protocol::Time;
use serde::{Deserialize, Serialize};

use super::frames::Frame;

/// They are stored as JSON, and consumers are shown that, so the names must stay.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Headers {
    /// The body was not JSON, so the payload is a JSON string that holds it.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_text: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, Attribute>,
    /// For a message that entered its partition later than that, since it was delayed or moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_from: Option<MovedFrom>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attribute {
    #[serde(rename = "type")]
    pub kind: String,
    /// Bytes are in base64.
    pub value: String,
}

/// The queue that has given up on a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MovedFrom {
    pub queue: String,
    /// There, and in any queue before it.
    pub deliveries: u32,
    pub first_delivered_at: Time,
}

impl Headers {
    pub fn of(frame: Frame<'_>) -> Self {
        // Only `encode` writes them, and a checksum covers them from then on.
        frame.headers.and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default()
    }

    /// None if there is nothing to store.
    pub fn encode(&self) -> Option<Vec<u8>> {
        (*self != Self::default()).then(|| serde_json::to_vec(self).expect("its keys are strings"))
    }
}
