//! The two attributes that are JSON: where a queue sends what it has given up on, and who may send to it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fault::{Fault, Result};
use super::names;

const MOST_RECEIVES: u64 = 1000;
const MOST_ALLOWED_SOURCES: usize = 10;

#[derive(PartialEq, Eq)]
pub(super) struct RedrivePolicy {
    /// A queue's name.
    pub(super) target: String,
    pub(super) most_receives: u32,
}

impl RedrivePolicy {
    pub(super) fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        struct Sent {
            dead_letter_target_arn: String,
            max_receive_count: Value,
        }
        let sent: Sent = serde_json::from_str(text).map_err(Self::invalid)?;
        let count = sent.max_receive_count.as_u64().or_else(|| sent.max_receive_count.as_str()?.parse().ok());
        let count = count.filter(|count| (1..=MOST_RECEIVES).contains(count));
        let count = count.ok_or_else(|| Self::invalid(format!("maxReceiveCount must be from 1 to {MOST_RECEIVES}")))?;
        Ok(Self { target: names::in_arn(&sent.dead_letter_target_arn).to_owned(), most_receives: count as u32 })
    }

    pub(super) fn text(&self) -> String {
        json!({"deadLetterTargetArn": names::arn(&self.target), "maxReceiveCount": self.most_receives}).to_string()
    }

    pub(super) fn invalid(problem: impl std::fmt::Display) -> Fault {
        Fault::invalid("RedrivePolicy", problem)
    }
}

/// As on AWS, it is asked when a source's policy is set.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct AllowPolicy {
    redrive_permission: Permission,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    source_queue_arns: Vec<String>,
}

#[derive(PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Permission {
    AllowAll,
    DenyAll,
    ByQueue,
}

impl AllowPolicy {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let invalid = |problem: String| Fault::invalid("RedriveAllowPolicy", problem);
        let policy: Self = serde_json::from_str(text).map_err(|error| invalid(error.to_string()))?;
        let arns = &policy.source_queue_arns;
        let allowed = if policy.redrive_permission == Permission::ByQueue { 1..=MOST_ALLOWED_SOURCES } else { 0..=0 };
        if !allowed.contains(&arns.len()) || !arns.iter().all(|arn| names::is_queue_name(names::in_arn(arn))) {
            return Err(invalid(format!(
                "sourceQueueArns goes with byQueue, and has 1 to {MOST_ALLOWED_SOURCES} ARNs"
            )));
        }
        let source_queue_arns = arns.iter().map(|arn| names::arn(names::in_arn(arn))).collect();
        Ok(Self { source_queue_arns, ..policy })
    }

    pub(super) fn text(&self) -> String {
        json!(self).to_string()
    }

    pub(super) fn allows(&self, source: &str) -> bool {
        let is_named = || self.source_queue_arns.iter().any(|arn| names::in_arn(arn) == source);
        self.redrive_permission == Permission::AllowAll || is_named()
    }
}
