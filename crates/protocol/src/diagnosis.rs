//! Why a group is late, and what became of one message.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Time;

/// What is wrong with a group, if anything. A broker of release 1 gives none of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The code of the first of `causes`.
    pub cause: Option<String>,
    /// Its remedy, with the command.
    pub remedy: Option<String>,
    /// The share of the latest deliveries that failed, from 0 to 1.
    pub failure_rate: f64,
    /// The line that tells most of the latest error, if there was one in the last minute.
    pub last_error: Option<String>,
    /// What to mend first comes first.
    pub causes: Vec<Cause>,
}

impl Diagnosis {
    pub fn new(causes: Vec<Cause>, failure_rate: f64, last_error: Option<String>) -> Self {
        let first = causes.first();
        let cause = first.map(|first| first.code.clone());
        Self { cause, remedy: first.map(Cause::remedy_with_command), failure_rate, last_error, causes }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Cause {
    /// Such as `too_few_workers`. Later releases may add others.
    pub code: String,
    pub evidence: String,
    pub remedy: String,
    /// For a shell.
    pub command: Option<String>,
}

impl Cause {
    pub fn new(code: &str, evidence: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { code: code.to_owned(), evidence: evidence.into(), remedy: remedy.into(), command: None }
    }

    #[must_use]
    pub fn with_command(self, command: impl Into<String>) -> Self {
        Self { command: Some(command.into()), ..self }
    }

    /// Its code in words, as in `Too few workers`.
    pub fn title(&self) -> String {
        let mut letters = self.code.chars().map(|letter| if letter == '_' { ' ' } else { letter });
        letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).collect()
    }

    /// The command has a line of its own.
    pub fn remedy_with_command(&self) -> String {
        match &self.command {
            Some(command) => format!("{}\n{command}", self.remedy),
            None => self.remedy.clone(),
        }
    }
}

/// A message that was looked up by its id.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FoundMessage {
    pub id: String,
    pub transaction_id: String,
    pub queue: String,
    pub partition: String,
    pub created_at: Time,
    pub trace_id: Option<String>,
    pub data: Box<RawValue>,
    pub consumer_groups: Vec<GroupHandling>,
}

/// What one group has done with a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GroupHandling {
    pub group: String,
    pub state: HandlingState,
    /// How often it has been delivered. Once it is finished, only the failures and the last delivery count.
    pub attempts: u32,
    /// When its lease or its rest ends.
    pub until: Option<Time>,
    /// This and `failedAt` are given only for a message that was asked for by its id.
    pub last_error: Option<String>,
    pub failed_at: Option<Time>,
}

impl GroupHandling {
    pub fn new(group: String, state: HandlingState, attempts: u32) -> Self {
        Self { group, state, attempts, until: None, last_error: None, failed_at: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HandlingState {
    Pending,
    Processing,
    /// It rests before a retry.
    Resting,
    /// The group has passed it, by an ack or by a seek.
    Completed,
    DeadLetter,
    /// It failed for good, and its dead letter was deleted or never kept.
    Discarded,
    Cancelled,
    /// The group began after it.
    Skipped,
}

impl HandlingState {
    /// Whether the group will not be given the message, or not again.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Processing | Self::Resting)
    }
}

impl std::fmt::Display for HandlingState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Pending => "pending",
            Self::Processing => "processing",
            Self::Resting => "resting before a retry",
            Self::Completed => "completed",
            Self::DeadLetter => "dead letter",
            Self::Discarded => "failed and discarded",
            Self::Cancelled => "cancelled",
            Self::Skipped => "before the group began",
        })
    }
}
