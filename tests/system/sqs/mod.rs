//! The SQS front: over plain HTTP, and through the clients that people use.

mod bad_input;
mod both_protocols;
mod clients;
mod fifo;
mod guards;
mod redrive;
mod standard;

use serde_json::{Value, json};

use crate::support::{Api, Reply};

const COUNTS: [&str; 3] =
    ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible", "ApproximateNumberOfMessagesDelayed"];

async fn call(api: &Api, action: &str, fields: Value) -> Reply {
    api.with_header("x-amz-target", &format!("AmazonSQS.{action}")).call("POST", "/", fields).await
}

/// The code of an error, or `OK`.
fn code(reply: &Reply) -> &str {
    reply.headers.get("x-amzn-query-error").map_or("OK", |code| code.to_str().unwrap().split(';').next().unwrap())
}

fn bodies(messages: &[Value]) -> Vec<&str> {
    messages.iter().map(|message| message["Body"].as_str().unwrap()).collect()
}

fn with(mut fields: Value, more: Value) -> Value {
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    fields
}

/// A queue, through one broker.
#[derive(Clone)]
struct Sqs {
    api: Api,
    name: String,
}

impl Sqs {
    /// It is a FIFO queue that deduplicates by content, if its name says so.
    async fn create(api: &Api, name: &str, attributes: Value) -> Self {
        let fifo = json!({"FifoQueue": "true", "ContentBasedDeduplication": "true"});
        let attributes = if name.ends_with(".fifo") { with(fifo, attributes) } else { attributes };
        call(api, "CreateQueue", json!({"QueueName": name, "Attributes": attributes})).await.ok();
        Self::on(api, name)
    }

    fn on(api: &Api, name: &str) -> Self {
        Self { api: api.clone(), name: name.to_owned() }
    }

    fn arn(&self) -> String {
        format!("arn:aws:sqs:us-east-1:000000000000:{}", self.name)
    }

    async fn call(&self, action: &str, fields: Value) -> Reply {
        call(&self.api, action, with(fields, json!({"QueueUrl": self.name}))).await
    }

    async fn send(&self, body: &str, fields: Value) -> Value {
        self.call("SendMessage", with(fields, json!({"MessageBody": body}))).await.ok()
    }

    async fn send_all(&self, group: &str, bodies: &[&str]) {
        for body in bodies {
            self.send(body, json!({"MessageGroupId": group})).await;
        }
    }

    /// Up to ten, with all their attributes.
    async fn receive(&self, fields: Value) -> Vec<Value> {
        let all = json!({"MaxNumberOfMessages": 10, "AttributeNames": ["All"], "MessageAttributeNames": ["All"]});
        let reply = self.call("ReceiveMessage", with(all, fields)).await.ok();
        reply["Messages"].as_array().cloned().unwrap_or_default()
    }

    async fn receive_now(&self) -> Vec<Value> {
        self.receive(json!({})).await
    }

    async fn receive_soon(&self) -> Vec<Value> {
        self.receive(json!({"WaitTimeSeconds": 20})).await
    }

    async fn delete(&self, message: &Value) -> Reply {
        self.call("DeleteMessage", json!({"ReceiptHandle": message["ReceiptHandle"]})).await
    }

    async fn hide(&self, message: &Value, seconds: u32) -> Reply {
        let fields = json!({"ReceiptHandle": message["ReceiptHandle"], "VisibilityTimeout": seconds});
        self.call("ChangeMessageVisibility", fields).await
    }

    async fn attributes(&self) -> Value {
        self.call("GetQueueAttributes", json!({"AttributeNames": ["All"]})).await.ok()["Attributes"].take()
    }

    /// Visible, in flight and delayed.
    async fn counts(&self) -> [u64; 3] {
        let attributes = self.attributes().await;
        COUNTS.map(|name| attributes[name].as_str().unwrap().parse().unwrap())
    }
}
