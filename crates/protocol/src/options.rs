use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::limits;

/// A queue's configuration. Times are in seconds unless stated, and 0 turns a limit off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueOptions {
    pub lease_time: u32,
    /// Redeliveries granted to a failed message.
    pub retry_limit: u32,
    /// Milliseconds before a failed message returns; doubles with each failure.
    pub retry_delay: u32,
    /// Expired leases after which a message is dead-lettered.
    pub max_deliveries: u32,
    pub dead_letter_queue: bool,
    pub dlq_after_max_retries: bool,
    pub dedup_window_seconds: u32,
    pub delayed_processing: u32,
    pub window_buffer: u32,
    /// Milliseconds that a waiting pop may linger to fill its batch.
    pub min_pop_wait_time: u32,
    pub retention_enabled: bool,
    pub retention_seconds: u32,
    pub completed_retention_seconds: u32,
    /// Age at which a waiting message is dead-lettered and then deleted.
    pub max_wait_time_seconds: u32,
    /// Discovery serves higher priorities first.
    pub priority: i32,
    /// Pending messages above which pushes are refused.
    pub max_size: u64,
    /// Always 0.
    pub ttl: u32,
    /// Always false.
    pub encryption_enabled: bool,
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self {
            lease_time: 300,
            retry_limit: 3,
            retry_delay: 0,
            max_deliveries: 0,
            dead_letter_queue: true,
            dlq_after_max_retries: true,
            dedup_window_seconds: 3600,
            delayed_processing: 0,
            window_buffer: 0,
            min_pop_wait_time: 0,
            retention_enabled: false,
            retention_seconds: 0,
            completed_retention_seconds: 0,
            max_wait_time_seconds: 0,
            priority: 0,
            max_size: 0,
            ttl: 0,
            encryption_enabled: false,
        }
    }
}

impl QueueOptions {
    /// The options of a queue that was created by its first use.
    pub fn unconfigured() -> Self {
        Self { lease_time: 60, ..Self::default() }
    }

    /// Reads what a client sent to `/configure`. The error names the option at fault.
    pub fn from_request(request: &Map<String, Value>) -> Result<Self, String> {
        Self::default().changed_by(request)
    }

    /// These options, with those that the request gives. Nulls and unknown names are passed over.
    pub(crate) fn changed_by(&self, request: &Map<String, Value>) -> Result<Self, String> {
        let given = |name: &str| request.get(name).filter(|value| !value.is_null());
        let mut merged = serde_json::to_value(self).map_err(|error| error.to_string())?;
        let mut options = self.clone();
        for (name, value) in request {
            if value.is_null() || merged.get(name).is_none() {
                continue;
            }
            let number = value.as_i64().or_else(|| value.as_str()?.parse().ok());
            merged[name] = match number {
                Some(seconds) if name == "dedupWindowSeconds" => seconds.max(0).into(),
                Some(number) => number.into(),
                None => value.clone(),
            };
            options = Self::deserialize(&merged).map_err(|error| format!("{name}: {error}"))?;
        }
        // A switch that was left out follows the option that it governs, so that neither is set in vain.
        if given("retentionEnabled").is_none() && names_a_retention(request) {
            options.retention_enabled = options.retention_seconds > 0 || options.completed_retention_seconds > 0;
        }
        match (given("deadLetterQueue"), given("dlqAfterMaxRetries")) {
            (Some(_), None) => options.dlq_after_max_retries = options.dead_letter_queue,
            (None, Some(_)) => options.dead_letter_queue = options.dlq_after_max_retries,
            _ => {}
        }
        options.check().map(|()| options)
    }

    fn check(&self) -> Result<(), String> {
        Err(if !(1..=limits::LEASE_SECONDS).contains(&self.lease_time) {
            format!("leaseTime: must be from 1 to {} seconds", limits::LEASE_SECONDS)
        } else if self.min_pop_wait_time > 60_000 {
            "minPopWaitTime: must be from 0 to 60000 milliseconds".to_owned()
        } else if self.ttl != 0 {
            "ttl: is not supported; use retentionSeconds to delete old messages, or maxWaitTimeSeconds to \
             dead-letter them"
                .to_owned()
        } else if self.encryption_enabled {
            "encryptionEnabled: is not supported; encrypt the database's disk, or the payload".to_owned()
        } else {
            return Ok(());
        })
    }

    /// Whether a message that has used up its retries is kept as a dead letter.
    pub fn keeps_dead_letters(&self) -> bool {
        self.dead_letter_queue || self.dlq_after_max_retries
    }

    /// The age at which any message is deleted.
    pub fn expiry(&self) -> Option<u32> {
        (self.retention_enabled && self.retention_seconds > 0).then_some(self.retention_seconds)
    }

    /// The age at which a message is deleted once every group has passed it.
    pub fn consumed_expiry(&self) -> Option<u32> {
        let completed = if self.retention_enabled { self.completed_retention_seconds } else { 0 };
        [completed, self.max_wait_time_seconds].into_iter().filter(|seconds| *seconds > 0).min()
    }
}

pub(crate) fn names_a_retention(request: &Map<String, Value>) -> bool {
    let names = ["retentionEnabled", "retentionSeconds", "completedRetentionSeconds"];
    names.iter().any(|name| request.get(*name).is_some_and(|value| !value.is_null()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(request: Value) -> Result<QueueOptions, String> {
        QueueOptions::from_request(request.as_object().unwrap())
    }

    #[test]
    fn no_option_is_set_in_vain() {
        assert_eq!(read(json!({"retentionSeconds": "60"})).unwrap().expiry(), Some(60));
        assert_eq!(read(json!({"retentionSeconds": 60, "retentionEnabled": false})).unwrap().expiry(), None);
        assert!(!read(json!({"deadLetterQueue": false})).unwrap().keeps_dead_letters());
    }

    #[test]
    fn a_refusal_names_its_option() {
        for (name, value) in [
            ("leaseTime", json!(-1)),
            ("leaseTime", json!(0)),
            ("retryLimit", json!([])),
            ("ttl", json!(60)),
            ("encryptionEnabled", json!(true)),
        ] {
            assert!(read(json!({name: value})).unwrap_err().starts_with(name));
        }
    }
}
