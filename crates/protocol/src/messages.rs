//! Push, pop, ack and transaction. Requests borrow their text, so a broker parses them without copying.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::RawValue;

use crate::{Time, Traceparent, limits};

/// A JSON string, borrowed from the request unless it holds an escape.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Text<'_> {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PushRequest<'a> {
    #[serde(borrow, deserialize_with = "limits::items")]
    pub items: Vec<PushItem<'a>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PushItem<'a> {
    #[serde(borrow)]
    pub queue: Text<'a>,
    pub partition: Option<Text<'a>>,
    /// Makes a resend harmless: an id is stored once per partition within the deduplication window.
    pub transaction_id: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<Text<'a>>,
    pub payload: &'a RawValue,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PushResult {
    pub index: usize,
    pub message_id: String,
    pub transaction_id: String,
    #[serde(rename = "queueName")]
    pub queue_name: String,
    pub status: PushStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PushStatus {
    Queued,
    Duplicate,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PopQuery {
    /// Most messages in the reply; 200 by default.
    pub batch: Option<i64>,
    /// Most partitions to claim; 1 by default, 0 for no limit.
    pub partitions: Option<i64>,
    pub wait: Option<bool>,
    /// Longest wait in milliseconds; 30000 by default. One of over five minutes is cut to that.
    #[serde(default, deserialize_with = "any_number")]
    pub timeout: Option<u64>,
    pub auto_ack: Option<bool>,
    pub lease_seconds: Option<i64>,
    pub consumer_group: Option<String>,
    /// Where a new group starts: `new` or `all`.
    pub subscription_mode: Option<String>,
    /// Where a new group starts: `now` or a time.
    pub subscription_from: Option<String>,
    /// Lets the broker choose `batch` and `partitions`, where they are left out.
    pub autopilot: Option<bool>,
    /// Not supported.
    pub conflation: Option<bool>,
    /// Discovery only.
    pub namespace: Option<String>,
    /// Discovery only.
    pub task: Option<String>,
    /// This consumer sends heartbeats, so its leases are not counted as workers.
    pub heartbeats: Option<bool>,
}

/// Queen's clients send whatever number their user has given them.
fn any_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    Ok(Option::<f64>::deserialize(deserializer)?.map(|number| number as u64))
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PopReply {
    pub success: bool,
    pub queue: String,
    pub partition: String,
    pub partition_id: String,
    pub lease_id: String,
    pub consumer_group: String,
    pub partitions_claimed: usize,
    pub messages: Vec<Message>,
}

/// A delivered message.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub id: String,
    pub transaction_id: String,
    pub trace_id: Option<String>,
    /// The payload, byte for byte as it was pushed.
    pub data: Box<RawValue>,
    pub producer_sub: Option<String>,
    pub created_at: Time,
    pub queue: String,
    pub partition: String,
    pub partition_id: String,
    pub lease_id: String,
    pub consumer_group: String,
    /// How often this group has been given the message, from 1.
    pub attempt: u32,
}

impl Message {
    /// Parses the payload.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.data.get())
    }

    /// Where in a trace it was pushed, if its `trace_id` says that.
    pub fn traceparent(&self) -> Option<Traceparent> {
        self.trace_id.as_ref()?.parse().ok()
    }

    /// The ack that gives this message `status`.
    pub fn ack(&self, status: AckStatus) -> Ack<'_> {
        Ack {
            transaction_id: self.transaction_id.as_str().into(),
            partition_id: self.partition_id.as_str().into(),
            lease_id: Some(self.lease_id.as_str().into()),
            status: Some(status),
            ..Ack::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AckStatus {
    #[default]
    Completed,
    /// Deliver it again without spending a retry.
    Retry,
    Failed,
    Dlq,
}

impl<'de> Deserialize<'de> for AckStatus {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use AckStatus::{Completed, Dlq, Failed, Retry};
        const SPELLINGS: [(&str, AckStatus); 7] = [
            ("completed", Completed),
            ("success", Completed),
            ("acked", Completed),
            ("ok", Completed),
            ("retry", Retry),
            ("failed", Failed),
            ("dlq", Dlq),
        ];
        let text = Text::deserialize(deserializer)?;
        let known = SPELLINGS.iter().find(|(spelling, _)| text.eq_ignore_ascii_case(spelling));
        known.map(|(_, status)| *status).ok_or_else(|| de::Error::custom("expected completed, retry, failed or dlq"))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ack<'a> {
    #[serde(borrow)]
    pub transaction_id: Text<'a>,
    pub partition_id: Text<'a>,
    pub status: Option<AckStatus>,
    pub lease_id: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer_group: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Text<'a>>,
    /// With `retry` or `failed`: milliseconds for which the partition, or the unordered message, rests first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_ms: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AckBatch<'a> {
    #[serde(borrow)]
    pub consumer_group: Option<Text<'a>>,
    #[serde(deserialize_with = "limits::items")]
    pub acknowledgments: Vec<Ack<'a>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AckResult {
    pub index: usize,
    pub transaction_id: String,
    pub success: bool,
    pub error: Option<String>,
    pub lease_released: bool,
    pub dlq: bool,
    pub noop: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ExtendRequest {
    /// 60 by default.
    pub seconds: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExtendReply {
    pub lease_id: String,
    pub success: bool,
    /// Partitions still held under the lease.
    pub renewed: usize,
    pub new_expires_at: Option<String>,
    pub expires_at: Option<String>,
    #[serde(rename = "lease_expires_at")]
    pub lease_expires_at: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TransactionReply {
    pub transaction_id: String,
    pub success: bool,
    /// `duplicate`, `ack_rejected` or `bad_request`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub results: Vec<serde_json::Value>,
}

/// The body of every refusal.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErrorReply {
    pub error: String,
    #[serde(default)]
    pub code: String,
}

impl fmt::Display for ErrorReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.error)
    }
}
