use std::sync::Arc;

use freshq_engine::Session;
use freshq_engine::model::{DeadLetter, Frame, IdHash, Offset, Partition, Queue};
use freshq_protocol::{GroupHandling, HandlingState, QUEUE_MODE, Time};
use freshq_store::MessageKey;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::error::Result;
use crate::ids;
use crate::views::parts::{payload, text};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Pending,
    Processing,
    Completed,
    DeadLetter,
    /// It cannot be searched for.
    #[serde(skip_deserializing)]
    Cancelled,
}

pub(crate) struct StoredMessage {
    pub(crate) id: Uuid,
    pub(crate) queue: Arc<Queue>,
    pub(crate) partition: Partition,
    pub(crate) offset: Offset,
    pub(crate) created_at: Time,
    pub(crate) transaction_id: String,
    pub(crate) trace_id: Option<String>,
    pub(crate) producer: Option<String>,
    pub(crate) payload: Box<RawValue>,
    pub(crate) headers: Option<Box<RawValue>>,
    /// It is a dead letter that was appended again.
    pub(super) is_replay: bool,
    pub(super) is_cancelled: bool,
    pub(crate) groups: Vec<GroupHandling>,
    /// How often it has come again after a failure, in the group where that is most. Known only if it was found by its id.
    pub(crate) retries: Option<u32>,
}

impl StoredMessage {
    /// Without its groups.
    pub(super) fn new(
        queue: Arc<Queue>,
        partition: Partition,
        offset: Offset,
        created_at: Time,
        frame: Frame<'_>,
    ) -> Result<Self> {
        Ok(Self {
            id: ids::stored_message(partition.id, offset, frame),
            queue,
            partition,
            offset,
            created_at,
            transaction_id: text(frame.transaction_id),
            trace_id: frame.trace_id.map(text),
            producer: frame.producer.map(text),
            payload: payload(frame.payload)?,
            headers: frame.headers.map(payload).transpose()?,
            is_replay: frame.only_group.is_some(),
            is_cancelled: false,
            groups: Vec::new(),
            retries: None,
        })
    }

    /// None if its queue has just been deleted.
    pub(super) fn of_dead_letter(session: &Session, letter: &DeadLetter) -> Result<Option<Self>> {
        let Some(queue) = session.catalog().queue(letter.partition.queue) else { return Ok(None) };
        let mut message = Self::new(queue, letter.partition.clone(), letter.offset, letter.created_at, letter.frame())?;
        message.mark_dead(&letter.group, letter.retries);
        Ok(Some(message))
    }

    pub(super) fn key(&self) -> MessageKey {
        MessageKey { partition: self.partition.id, offset: self.offset, id: IdHash::of(self.transaction_id.as_bytes()) }
    }

    /// About what it takes in memory.
    pub(super) fn bytes(&self) -> usize {
        let headers = self.headers.as_ref().map_or(0, |headers| headers.get().len());
        self.payload.get().len() + headers + self.transaction_id.len() + size_of_val(&*self.groups)
    }

    pub(super) fn mark_dead(&mut self, group: &str, retries: u32) {
        self.set_handling(GroupHandling::new(group.to_owned(), HandlingState::DeadLetter, retries + 1));
    }

    pub(super) fn mark_cancelled(&mut self) {
        self.is_cancelled = true;
        for handling in &mut self.groups {
            *handling = GroupHandling::new(handling.group.clone(), HandlingState::Cancelled, 0);
        }
    }

    pub(super) fn set_handling(&mut self, handling: GroupHandling) {
        match self.groups.iter_mut().find(|known| known.group == handling.group) {
            Some(known) => *known = handling,
            None => self.groups.push(handling),
        }
    }

    /// It is completed once the named groups have passed it or, if there is none, queue mode has.
    pub(crate) fn status(&self) -> Status {
        let groups = &self.groups;
        let is_in = |state| groups.iter().any(|handling| handling.state == state);
        let mut pacing = groups.iter().filter(|handling| groups.len() == 1 || handling.group != QUEUE_MODE);
        if self.is_cancelled {
            Status::Cancelled
        } else if is_in(HandlingState::DeadLetter) {
            Status::DeadLetter
        } else if !groups.is_empty() && pacing.all(|handling| handling.state.is_final()) {
            Status::Completed
        } else if is_in(HandlingState::Processing) {
            Status::Processing
        } else {
            Status::Pending
        }
    }

    /// In any group.
    pub(crate) fn last_error(&self) -> Option<&str> {
        self.groups.iter().max_by_key(|handling| handling.failed_at)?.last_error.as_deref()
    }
}
