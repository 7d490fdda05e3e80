use serde_json::{Value, json};

use super::{Sqs, bodies, call, code, with};
use crate::support::start;

const INVALID: &str = "InvalidParameterValue";
const MISSING: &str = "MissingParameter";
const UNSUPPORTED: &str = "AWS.SimpleQueueService.UnsupportedOperation";

#[tokio::test]
async fn each_fault_gets_its_own_error_and_changes_nothing() {
    let (_postgres, broker) = start().await;
    let queue = Sqs::create(&broker, "q", json!({})).await;
    let before = queue.attributes().await;
    let set = |name: &str, value: &str| json!({"Attributes": {"DelaySeconds": "5", name: value}});
    let attribute = |kind: &str, value: Value| json!({"MessageBody": "x", "MessageAttributes": {"n": with(json!({"DataType": kind}), value)}});
    let to_itself = json!({"deadLetterTargetArn": queue.arn(), "maxReceiveCount": 1}).to_string();
    let many_tags: Value = (0..51).map(|key| (key.to_string(), "v")).collect();
    let cases = [
        ("SendMessage", json!({"MessageBody": 7}), "MalformedInput"),
        ("SendMessage", json!({"MessageBody": "x", "DelaySeconds": -1}), INVALID),
        ("SendMessage", json!({"MessageBody": "x", "MessageDeduplicationId": "d"}), INVALID),
        ("SendMessage", json!({"MessageBody": "x", "MessageGroupId": "a b"}), INVALID),
        ("SendMessage", json!({"MessageBody": "x".repeat(9 << 20)}), INVALID),
        ("SendMessage", json!({"MessageBody": "\u{FFFF}"}), "InvalidMessageContents"),
        ("SendMessage", attribute("Number", json!({"StringValue": "inf"})), INVALID),
        ("SendMessage", attribute("Binary", json!({"BinaryValue": "not base64"})), INVALID),
        ("SendMessage", attribute("Binary", json!({"StringValue": "x"})), INVALID),
        ("SendMessage", attribute("String", json!({"StringValue": "x", "StringListValues": ["y"]})), INVALID),
        ("SendMessage", attribute("String", json!({"StringValue": "\u{1}"})), "InvalidMessageContents"),
        ("SendMessageBatch", json!({}), MISSING),
        (
            "SendMessageBatch",
            json!({"Entries": [{"Id": "1", "MessageBody": "x".repeat(9 << 20)}]}),
            "AWS.SimpleQueueService.BatchRequestTooLong",
        ),
        ("ChangeMessageVisibility", json!({"VisibilityTimeout": 1}), MISSING),
        ("ReceiveMessage", json!({"MaxNumberOfMessages": u32::MAX as u64 + 2}), INVALID),
        ("SetQueueAttributes", set("VisibilityTimeout", "1.5"), "InvalidAttributeValue"),
        ("SetQueueAttributes", set("QueueArn", "x"), "InvalidAttributeName"),
        ("SetQueueAttributes", set("ContentBasedDeduplication", "true"), "InvalidAttributeName"),
        ("SetQueueAttributes", set("RedrivePolicy", &to_itself), INVALID),
        ("SetQueueAttributes", set("Policy", "{}"), UNSUPPORTED),
        ("SetQueueAttributes", set("KmsMasterKeyId", "alias/key"), UNSUPPORTED),
        ("SetQueueAttributes", set("SqsManagedSseEnabled", "TRUE"), UNSUPPORTED),
        ("AddPermission", json!({}), UNSUPPORTED),
        ("TagQueue", json!({"Tags": many_tags}), INVALID),
        ("TagQueue", json!({"Tags": {"a\0": ""}}), INVALID),
        ("ListQueues", json!({"NextToken": "not/a/token"}), INVALID),
        ("CancelMessageMoveTask", json!({"TaskHandle": "junk"}), INVALID),
    ];
    for (action, fields, expected) in cases {
        let reply = queue.call(action, fields).await;
        assert_eq!(code(&reply), expected, "{action}: {}", reply.text);
        assert!(reply.json()["message"].is_string() && reply.headers.contains_key("x-amzn-requestid"));
    }
    assert_eq!(queue.attributes().await, before);
    assert_eq!(queue.call("ListQueueTags", json!({})).await.ok(), json!({}));
    assert_eq!(code(&call(&broker, "ReceiveMessage", json!({})).await), MISSING);
}

#[tokio::test]
async fn the_largest_message_passes_however_much_json_escapes_it() {
    let (_postgres, broker) = start().await;
    let queue = Sqs::create(&broker, "q", json!({})).await;
    let request = format!(r#"{{"QueueUrl": "q", "MessageBody": "{}"}}"#, r"\u003c".repeat(1 << 20));
    broker.with_header("x-amz-target", "AmazonSQS.SendMessage").call("POST", "/", request).await.ok();
    assert!(bodies(&queue.receive_now().await) == ["<".repeat(1 << 20)]);
}

#[tokio::test]
async fn the_query_protocol_is_refused_in_its_own_words() {
    let (_postgres, broker) = start().await;
    let form = broker.with_header("content-type", "application/x-www-form-urlencoded");
    for path in ["/", "/000000000000/q"] {
        let reply = form.call("POST", path, "Action=ListQueues").await;
        assert!(
            reply.status == 400 && reply.text.contains("<Message>freshq serves only the JSON protocol"),
            "{reply:?}"
        );
    }
}
