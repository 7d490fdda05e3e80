//! A queue's attributes. Those that the engine has an option for are that option, so both protocols show and change the
//! same. The rest are kept in the queue's labels.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use freshq_engine::model::{Labels, Queue};
use freshq_engine::{Definition, IdScope};
use freshq_protocol::{QueueOptions, QueueSettings, Time};

use super::fault::{Fault, Kind, Result};
use super::names;
use super::redrive_policy::{AllowPolicy, RedrivePolicy};

pub(super) const VISIBILITY_SECONDS: RangeInclusive<u32> = 0..=43_200;
pub(super) const DELAY_SECONDS: RangeInclusive<u32> = 0..=900;
pub(super) const WAIT_SECONDS: RangeInclusive<u32> = 0..=20;
pub(super) const MESSAGE_BYTES: u32 = 1 << 20;
const RETENTION_SECONDS: RangeInclusive<u32> = 60..=1_209_600;

const DEFAULT_VISIBILITY_SECONDS: u32 = 30;
const DEFAULT_RETENTION_SECONDS: u32 = 345_600;
const DEDUPLICATION_SECONDS: u32 = 300;
/// A deleted message gives its disk back at this age, if every other group has passed it too.
const DELETED_KEPT_SECONDS: u32 = 10;

// These are also the names of their labels, which are stored.
const VISIBILITY: &str = "VisibilityTimeout";
const DELAY: &str = "DelaySeconds";
const WAIT: &str = "ReceiveMessageWaitTimeSeconds";
const MESSAGE_SIZE: &str = "MaximumMessageSize";
const CONTENT_BASED: &str = "ContentBasedDeduplication";
const SCOPE: &str = "DeduplicationScope";
const THROUGHPUT: &str = "FifoThroughputLimit";
pub(super) const REDRIVE: &str = "RedrivePolicy";
const ALLOW: &str = "RedriveAllowPolicy";
pub(super) const MODIFIED: &str = "LastModifiedTimestamp";

const RETENTION: &str = "MessageRetentionPeriod";
pub(super) const FIFO: &str = "FifoQueue";
const MANAGED_ENCRYPTION: &str = "SqsManagedSseEnabled";

/// They can be asked for, and are absent where they are not set.
pub(super) const MAY_BE_ABSENT: [&str; 10] = [
    RETENTION,
    REDRIVE,
    ALLOW,
    FIFO,
    CONTENT_BASED,
    SCOPE,
    THROUGHPUT,
    "Policy",
    "KmsMasterKeyId",
    "KmsDataKeyReusePeriodSeconds",
];

/// A view of a queue, or of what it is about to become.
#[derive(Clone, Copy)]
pub(super) struct QueueAttributes<'a> {
    name: &'a str,
    options: &'a QueueOptions,
    labels: &'a Labels,
}

impl<'a> QueueAttributes<'a> {
    pub(super) fn of(queue: &'a Queue) -> Self {
        Self { name: &queue.name, options: &queue.options, labels: &queue.labels }
    }

    pub(super) fn of_draft(name: &'a str, draft: &'a Definition) -> Self {
        Self { name, options: &draft.settings.options, labels: &draft.labels }
    }

    pub(super) fn is_fifo(self) -> bool {
        names::is_fifo(self.name)
    }

    /// The engine's leases last at least a second by default, so a label says if that stands for 0.
    pub(super) fn visibility_seconds(self) -> u32 {
        if self.options.lease_time == 1 { self.number(VISIBILITY).unwrap_or(1) } else { self.options.lease_time }
    }

    /// A FIFO queue holds back its whole partitions, which keeps their order. A standard one delays each message.
    pub(super) fn delay_seconds(self) -> u32 {
        if self.is_fifo() { self.options.delayed_processing } else { self.number(DELAY).unwrap_or(0) }
    }

    pub(super) fn wait_seconds(self) -> u32 {
        self.number(WAIT).unwrap_or(0)
    }

    pub(super) fn message_bytes(self) -> u32 {
        self.number(MESSAGE_SIZE).unwrap_or(MESSAGE_BYTES)
    }

    pub(super) fn deduplicates_by_content(self) -> bool {
        self.label(CONTENT_BASED) == Some("true")
    }

    pub(super) fn id_scope(self) -> IdScope {
        if self.is_fifo() && self.label(SCOPE) != Some("messageGroup") { IdScope::Queue } else { IdScope::Partition }
    }

    pub(super) fn redrive_policy(self) -> Option<RedrivePolicy> {
        RedrivePolicy::parse(self.label(REDRIVE)?).ok()
    }

    pub(super) fn allow_policy(self) -> Option<AllowPolicy> {
        AllowPolicy::parse(self.label(ALLOW)?).ok()
    }

    pub(super) fn modified_at(self) -> Option<&'a str> {
        self.label(MODIFIED)
    }

    /// All that can be set, and is.
    pub(super) fn settable(self) -> BTreeMap<&'static str, String> {
        let mut all = BTreeMap::from([
            (VISIBILITY, self.visibility_seconds().to_string()),
            (DELAY, self.delay_seconds().to_string()),
            (WAIT, self.wait_seconds().to_string()),
            (MESSAGE_SIZE, self.message_bytes().to_string()),
            (MANAGED_ENCRYPTION, false.to_string()),
        ]);
        all.extend(self.options.expiry().map(|seconds| (RETENTION, seconds.to_string())));
        all.extend([REDRIVE, ALLOW].into_iter().filter_map(|name| Some((name, self.label(name)?.to_owned()))));
        if self.is_fifo() {
            all.insert(FIFO, true.to_string());
            all.insert(CONTENT_BASED, self.deduplicates_by_content().to_string());
            all.insert(SCOPE, self.label(SCOPE).unwrap_or("queue").to_owned());
            all.insert(THROUGHPUT, self.label(THROUGHPUT).unwrap_or("perQueue").to_owned());
        }
        all
    }

    fn label(self, name: &str) -> Option<&'a str> {
        self.labels.get(name).map(String::as_str)
    }

    fn number(self, name: &str) -> Option<u32> {
        self.label(name)?.parse().ok()
    }
}

/// A queue as `CreateQueue` makes it without attributes.
pub(super) fn defaults(name: &str) -> Definition {
    let options = QueueOptions {
        lease_time: DEFAULT_VISIBILITY_SECONDS,
        dedup_window_seconds: DEDUPLICATION_SECONDS,
        retention_enabled: true,
        retention_seconds: DEFAULT_RETENTION_SECONDS,
        completed_retention_seconds: DELETED_KEPT_SECONDS,
        ..QueueOptions::default()
    };
    Definition { settings: QueueSettings::new(options, names::is_fifo(name)), labels: Labels::new() }
}

pub(super) fn mark_modified(draft: &mut Definition, now: Time) {
    draft.labels.insert(MODIFIED.to_owned(), epoch_seconds(now));
}

pub(super) fn epoch_seconds(time: Time) -> String {
    (time.0 / 1_000_000).to_string()
}

/// Sets an attribute of the queue with this name. Whether a redrive policy fits its target is left to the caller.
pub(super) fn set(draft: &mut Definition, queue: &str, name: &str, value: &str) -> Result<()> {
    let given = Given { name, value };
    let is_fifo = names::is_fifo(queue);
    let options = &mut draft.settings.options;
    let label = match name {
        VISIBILITY => {
            let seconds = given.number(VISIBILITY_SECONDS)?;
            options.lease_time = seconds.max(1);
            (seconds == 0).then(|| seconds.to_string())
        }
        RETENTION => {
            options.retention_seconds = given.number(RETENTION_SECONDS)?;
            // Turning retention on must not also turn on the deletion of completed messages.
            if !options.retention_enabled {
                options.completed_retention_seconds = 0;
            }
            options.retention_enabled = true;
            None
        }
        DELAY if is_fifo => {
            options.delayed_processing = given.number(DELAY_SECONDS)?;
            None
        }
        DELAY => Some(given.number(DELAY_SECONDS)?.to_string()),
        WAIT => Some(given.number(WAIT_SECONDS)?.to_string()),
        MESSAGE_SIZE => Some(given.number(1024..=MESSAGE_BYTES)?.to_string()),
        REDRIVE | ALLOW if value.is_empty() => None,
        REDRIVE => Some(RedrivePolicy::parse(value)?.text()),
        ALLOW => Some(AllowPolicy::parse(value)?.text()),
        FIFO if is_fifo => {
            given.one_of(&["true"])?;
            None
        }
        CONTENT_BASED if is_fifo => Some(given.one_of(&["true", "false"])?),
        SCOPE if is_fifo => Some(given.one_of(&["queue", "messageGroup"])?),
        THROUGHPUT if is_fifo => Some(given.one_of(&["perQueue", "perMessageGroupId"])?),
        FIFO | CONTENT_BASED | SCOPE | THROUGHPUT => {
            return Err(Kind::InvalidAttributeName.because(format!("{name}: is only for FIFO queues")));
        }
        MANAGED_ENCRYPTION if given.one_of(&["true", "false"])? == "false" => None,
        "Policy" | "KmsMasterKeyId" if value.is_empty() => None,
        "Policy" => return Err(given.unsupported("give each client a key with a role instead")),
        MANAGED_ENCRYPTION | "KmsMasterKeyId" | "KmsDataKeyReusePeriodSeconds" => {
            return Err(given.unsupported("encrypt the database's disk, or the body"));
        }
        _ => return Err(Kind::InvalidAttributeName.because(format!("{name:?} is no attribute that can be set"))),
    };
    match label {
        Some(label) => draft.labels.insert(name.to_owned(), label),
        None => draft.labels.remove(name),
    };
    Ok(())
}

#[derive(Clone, Copy)]
struct Given<'a> {
    name: &'a str,
    value: &'a str,
}

impl Given<'_> {
    fn number(self, range: RangeInclusive<u32>) -> Result<u32> {
        let number = self.value.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| self.must_be(format!("a whole number from {} to {}", range.start(), range.end())))
    }

    /// In any case. Returns it as it is spelt in `choices`.
    fn one_of(self, choices: &[&str]) -> Result<String> {
        let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(self.value));
        choice.map(|choice| (*choice).to_owned()).ok_or_else(|| self.must_be(choices.join(" or ")))
    }

    fn must_be(self, wanted: String) -> Fault {
        Kind::InvalidAttributeValue.because(format!("{}: must be {wanted}", self.name))
    }

    fn unsupported(self, remedy: &str) -> Fault {
        Kind::UnsupportedOperation.because(format!("{}: is not supported by freshq; {remedy}", self.name))
    }
}
