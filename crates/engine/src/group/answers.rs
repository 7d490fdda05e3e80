//! What a consumer says of its messages, and what that means for one of them, however they were delivered.

use std::collections::VecDeque;

use foldhash::HashMap;
use freshq_protocol::{AckStatus, QueueOptions};

use super::leased::OpenMessage;
use crate::model::IdHash;

/// A failed message rests no longer than this, unless `retryDelay` itself is longer.
const LONGEST_BACKOFF_SECONDS: f64 = 300.0;

/// What a consumer says of one message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer {
    pub(crate) id: IdHash,
    pub(crate) status: AckStatus,
    pub(crate) delay_ms: Option<u32>,
}

impl Answer {
    /// Without a delay, a retry may only hand back a message that was never started.
    pub(crate) fn puts_off(&self) -> bool {
        self.status == AckStatus::Retry && self.delay_ms.is_some()
    }
}

/// An answer with the message that it is about.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matched {
    pub(super) answer: Answer,
    /// Its index among the answers.
    pub(super) answer_index: usize,
    /// Its message's index among the open ones.
    pub(super) message_index: usize,
}

/// What came of one answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Applied,
    DeadLettered,
    /// It would have finished its message, but that comes again because of another answer.
    Overruled,
    /// No open message of the lease has its id.
    Unmatched,
    /// It named no lease, and may come from an earlier holder.
    LeaseNotNamed,
}

/// A message that is to become a dead letter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ToDeadLetter {
    pub(crate) message: OpenMessage,
    pub(crate) answer_index: usize,
    pub(crate) earlier_failures: u32,
}

/// Finds the message that each answer is about. If an id occurs twice, its answers take the messages in order.
pub(crate) fn match_answers(open: &[OpenMessage], answers: &[Answer]) -> Vec<Matched> {
    let matched = |answer_index, message_index| Matched { answer: answers[answer_index], answer_index, message_index };
    let is_in_order = answers.len() <= open.len() && answers.iter().zip(open).all(|(a, message)| a.id == message.id);
    if is_in_order {
        return (0..answers.len()).map(|index| matched(index, index)).collect();
    }
    let mut indexes_by_id: HashMap<IdHash, VecDeque<usize>> =
        answers.iter().map(|answer| (answer.id, VecDeque::new())).collect();
    for (index, message) in open.iter().enumerate() {
        if let Some(indexes) = indexes_by_id.get_mut(&message.id) {
            indexes.push_back(index);
        }
    }
    let mut found = Vec::new();
    for (answer_index, answer) in answers.iter().enumerate() {
        let Some(indexes) = indexes_by_id.get_mut(&answer.id).filter(|indexes| !indexes.is_empty()) else { continue };
        found.push(matched(answer_index, indexes[0]));
        // The last one stays, for an answer that is repeated.
        if indexes.len() > 1 {
            indexes.pop_front();
        }
    }
    found
}

/// If a message is answered twice, the harsher status counts.
pub(super) fn severity(status: AckStatus) -> u8 {
    match status {
        AckStatus::Completed => 0,
        AckStatus::Retry => 1,
        AckStatus::Failed => 2,
        AckStatus::Dlq => 3,
    }
}

pub(crate) struct RetryRules<'a> {
    pub(crate) options: &'a QueueOptions,
    /// From 0 to 1.
    pub(crate) jitter: f64,
}

/// What becomes of a message that has been answered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sequel {
    Completed,
    Again {
        rest_seconds: f64,
    },
    DeadLetter,
    /// It is out of retries, and its queue keeps no dead letters.
    Dropped,
}

impl RetryRules<'_> {
    pub(super) fn sequel(&self, answer: Answer, earlier_failures: u32) -> Sequel {
        let again = |usual_rest| Sequel::Again {
            rest_seconds: answer.delay_ms.map_or(usual_rest, |millis| f64::from(millis) / 1e3),
        };
        match answer.status {
            AckStatus::Completed => Sequel::Completed,
            AckStatus::Retry => again(0.0),
            AckStatus::Failed if earlier_failures < self.options.retry_limit => {
                again(self.backoff_seconds(earlier_failures))
            }
            AckStatus::Failed if !self.options.keeps_dead_letters() => Sequel::Dropped,
            AckStatus::Failed | AckStatus::Dlq => Sequel::DeadLetter,
        }
    }

    /// Doubles with each failure. Up to a quarter is added, so that what failed together comes back apart.
    fn backoff_seconds(&self, earlier_failures: u32) -> f64 {
        let first = f64::from(self.options.retry_delay) / 1e3;
        let doubled = first * 2f64.powi(earlier_failures.min(32) as i32);
        doubled.min(first.max(LONGEST_BACKOFF_SECONDS)) * (1.0 + self.jitter / 4.0)
    }
}
