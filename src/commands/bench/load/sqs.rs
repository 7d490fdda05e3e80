//! The load's requests in SQS's protocol. They carry the command's token, if any, and are not signed.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use reqwest::{StatusCode, Url};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::sleep;

use super::check::{Order, Stamp};
use crate::connection::Connection;

/// The most messages in one send or receive.
pub(crate) const MOST_IN_A_BATCH: u64 = 10;
const ENTRY_IDS: [&str; MOST_IN_A_BATCH as usize] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"];
const PAUSE_WHEN_THROTTLED: Duration = Duration::from_secs(1);

/// A standard queue lets no sender choose an id, so the stamp travels at the start of the body.
const BODY_START: &str = r#"{"stamp":""#;

pub(crate) struct SqsClient {
    http: reqwest::Client,
    endpoint: Url,
}

/// A message of the load, before it takes a protocol's form.
pub(super) struct Planned<'a> {
    pub(super) stamp: Stamp,
    pub(super) partition: String,
    pub(super) payload: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Received {
    body: String,
    receipt_handle: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Batch<'a, E> {
    queue_url: &'a str,
    entries: Vec<E>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct BatchResults {
    successful: Vec<IgnoredAny>,
    failed: Vec<serde_json::Value>,
}

impl Received {
    pub(super) fn stamp(&self) -> Stamp {
        Stamp::read(self.body.strip_prefix(BODY_START).and_then(|rest| rest.split('"').next()).unwrap_or_default())
    }
}

impl SqsClient {
    pub(crate) fn new(connection: &Connection) -> Result<Self> {
        Ok(Self { http: connection.plain_http()?, endpoint: connection.endpoint().parse()? })
    }

    pub(crate) async fn create_queue(&self, queue: &str, attributes: serde_json::Value) -> Result<()> {
        self.call::<IgnoredAny>("CreateQueue", &json!({"QueueName": queue, "Attributes": attributes})).await.map(drop)
    }

    pub(super) async fn send(&self, queue: &str, order: Order, messages: &[Planned<'_>]) -> Result<()> {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Entry<'a> {
            id: &'a str,
            message_body: String,
            #[serde(skip_serializing_if = "Option::is_none")]
            message_group_id: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            message_deduplication_id: Option<String>,
        }
        let is_fifo = order == Order::ByPartition;
        let entries = ENTRY_IDS.into_iter().zip(messages).map(|(id, Planned { stamp, partition, payload })| {
            let stamp = stamp.write();
            Entry {
                id,
                message_body: [BODY_START, &stamp, r#"","payload":"#, payload.get(), "}"].concat(),
                message_group_id: is_fifo.then_some(partition),
                message_deduplication_id: is_fifo.then_some(stamp),
            }
        });
        let batch = Batch { queue_url: queue, entries: entries.collect() };
        let results: BatchResults = self.call("SendMessageBatch", &batch).await?;
        ensure!(results.failed.is_empty(), "a message was refused: {}", results.failed[0]["Message"]);
        Ok(())
    }

    pub(super) async fn receive(&self, queue: &str, most: u64) -> Result<Vec<Received>> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(default, rename = "Messages")]
            messages: Vec<Received>,
        }
        let request = json!({"QueueUrl": queue, "MaxNumberOfMessages": most, "WaitTimeSeconds": 20});
        Ok(self.call::<Reply>("ReceiveMessage", &request).await?.messages)
    }

    /// Returns how many were deleted.
    pub(super) async fn delete(&self, queue: &str, messages: &[Received]) -> Result<usize> {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Entry<'a> {
            id: &'a str,
            receipt_handle: &'a str,
        }
        if messages.is_empty() {
            return Ok(0);
        }
        let entries =
            ENTRY_IDS.into_iter().zip(messages).map(|(id, one)| Entry { id, receipt_handle: &one.receipt_handle });
        let batch = Batch { queue_url: queue, entries: entries.collect() };
        Ok(self.call::<BatchResults>("DeleteMessageBatch", &batch).await?.successful.len())
    }

    /// It waits out throttling, which has applied nothing.
    async fn call<T: DeserializeOwned>(&self, action: &str, fields: &impl Serialize) -> Result<T> {
        loop {
            let request = self.http.post(self.endpoint.clone()).header("content-type", "application/x-amz-json-1.0");
            let reply = request.header("x-amz-target", format!("AmazonSQS.{action}")).json(fields).send().await?;
            if reply.status() == StatusCode::OK {
                return Ok(reply.json().await?);
            }
            let status = reply.status();
            let refusal: serde_json::Value = reply.json().await.unwrap_or_default();
            match refusal["__type"].as_str() {
                Some(kind) if kind.ends_with("#RequestThrottled") => sleep(PAUSE_WHEN_THROTTLED).await,
                Some(_) => bail!("{action} was refused: {}", refusal["message"].as_str().unwrap_or_default()),
                None => bail!("the broker does not speak SQS: it answered {action} with {status}"),
            }
        }
    }
}
