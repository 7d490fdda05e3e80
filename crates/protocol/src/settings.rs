use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::options::{QueueOptions, names_a_retention};

/// For how long an unordered queue keeps completed messages, unless its options name a retention.
const COMPLETED_JOBS_KEPT_SECONDS: u32 = 7 * 24 * 3600;

/// All the options of a queue: those in [`QueueOptions`], which cannot grow, and the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct QueueSettings {
    #[serde(flatten)]
    pub options: QueueOptions,
    /// With false, each message is leased, acked and retried by itself, so any number of workers share a partition.
    pub ordered: bool,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self::new(QueueOptions::default(), true)
    }
}

impl QueueSettings {
    pub fn new(options: QueueOptions, ordered: bool) -> Self {
        Self { options, ordered }
    }

    /// Reads what a client sent to `/configure`. The error names the option at fault.
    pub fn from_request(request: &Map<String, Value>) -> Result<Self, String> {
        Self::default().changed_by(request)
    }

    /// Changes the options that the request gives, and keeps the others. The error names the option at fault.
    pub fn patched(&self, request: &Map<String, Value>) -> Result<Self, String> {
        let known = serde_json::to_value(self).map_err(|error| error.to_string())?;
        for (name, value) in request {
            if known.get(name).is_none() {
                return Err(format!("{name:?} is not an option of a queue"));
            }
            if value.is_null() {
                return Err(format!("{name}: must not be null; leave it out to keep its value"));
            }
        }
        self.changed_by(request)
    }

    fn changed_by(&self, request: &Map<String, Value>) -> Result<Self, String> {
        let ordered = match request.get("ordered") {
            None | Some(Value::Null) => self.ordered,
            Some(given) => given.as_bool().ok_or("ordered: must be true or false")?,
        };
        let mut options = self.options.changed_by(request)?;
        if ordered != self.ordered && !names_a_retention(request) {
            swap_default_retention(&mut options, ordered);
        } else if !self.ordered && !request.contains_key("completedRetentionSeconds") && options.retention_seconds > 0 {
            drop_default_retention(&self.options, &mut options);
        }
        Ok(Self { options, ordered })
    }
}

/// The default is written into the options, so that a user sees what will be deleted. A longer or a shorter
/// retention stays, but one of 0 cannot be told from none.
fn swap_default_retention(options: &mut QueueOptions, becomes_ordered: bool) {
    let default_of = |ordered: bool| if ordered { 0 } else { COMPLETED_JOBS_KEPT_SECONDS };
    if options.retention_seconds == 0 && options.completed_retention_seconds == default_of(!becomes_ordered) {
        options.completed_retention_seconds = default_of(becomes_ordered);
        options.retention_enabled = !becomes_ordered;
    }
}

/// The options now name a retention, so the default no longer holds.
fn drop_default_retention(before: &QueueOptions, options: &mut QueueOptions) {
    if before.retention_seconds == 0 && before.completed_retention_seconds == COMPLETED_JOBS_KEPT_SECONDS {
        options.completed_retention_seconds = 0;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn configured(request: Value) -> QueueSettings {
        QueueSettings::from_request(request.as_object().unwrap()).unwrap()
    }

    fn patch(settings: &QueueSettings, request: Value) -> Result<QueueSettings, String> {
        settings.patched(request.as_object().unwrap())
    }

    #[test]
    fn completed_jobs_go_after_a_week_unless_a_retention_is_named() {
        let jobs = configured(json!({"ordered": false}));
        assert_eq!(jobs.options.consumed_expiry(), Some(604_800));
        assert_eq!(patch(&jobs, json!({"ordered": true})).unwrap(), QueueSettings::default());
        assert_eq!(configured(json!({"ordered": false, "retentionEnabled": false})).options.consumed_expiry(), None);

        assert_eq!(patch(&jobs, json!({"retentionSeconds": 2_592_000})).unwrap().options.consumed_expiry(), None);

        let chosen = patch(&configured(json!({"retentionSeconds": 60})), json!({"ordered": false})).unwrap();
        assert_eq!((chosen.options.expiry(), chosen.options.consumed_expiry()), (Some(60), None));
    }

    #[test]
    fn a_patch_keeps_what_it_does_not_name() {
        let before = configured(json!({"ordered": false, "retentionSeconds": 60, "retentionEnabled": false}));
        let after = patch(&before, json!({"retryLimit": 9})).unwrap();
        assert_eq!(after, QueueSettings::new(QueueOptions { retry_limit: 9, ..before.options }, false));
    }

    #[test]
    fn a_patch_is_refused_by_the_name_at_fault() {
        for (name, value) in [("retyLimit", json!(1)), ("ordered", json!("no")), ("leaseTime", json!(null))] {
            assert!(patch(&QueueSettings::default(), json!({name: value})).unwrap_err().contains(name));
        }
    }
}
