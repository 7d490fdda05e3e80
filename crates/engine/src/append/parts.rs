use std::sync::Arc;

use uuid::Uuid;

use crate::error::{Error, Result};
use crate::grouping::indexes_by_key;
use crate::memory::in_proportion_to;
use crate::model::{Frame, Frames, IfMissing, LARGEST_SEGMENT};

/// A message on its way in. Its names have been checked.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub tenant: Uuid,
    pub queue: &'a str,
    pub partition: &'a str,
    pub frame: Frame<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Destination<'a> {
    pub(crate) partition: &'a str,
    pub(crate) queue: &'a str,
    pub(crate) tenant: Uuid,
}

impl<'a> Message<'a> {
    pub(crate) fn destination(&self) -> Destination<'a> {
        Destination { partition: self.partition, queue: self.queue, tenant: self.tenant }
    }
}

/// One request's messages for one partition.
pub(crate) struct Part<'a> {
    pub(crate) destination: Destination<'a>,
    pub(crate) frames: Arc<Frames>,
    /// Each frame's index in the request.
    pub(crate) indexes: Vec<usize>,
    pub(crate) if_queue_missing: IfMissing,
}

/// The parts are in the order of their first messages.
pub(crate) fn sort_by_partition<'a>(messages: &[Message<'a>], if_queue_missing: IfMissing) -> Result<Vec<Part<'a>>> {
    let bytes: usize = messages.iter().map(|message| message.frame.size() + Frames::BYTES_PER_MESSAGE).sum();
    if bytes > LARGEST_SEGMENT {
        let limit = LARGEST_SEGMENT >> 20;
        return Err(Error::TooLarge(format!("with their ids and sender, the messages pass the limit of {limit} MiB")));
    }
    let to_part = |indexes: Vec<usize>| {
        let bytes = indexes.iter().map(|index| messages[*index].frame.size()).sum();
        let mut frames = Frames::with_capacity(indexes.len(), bytes);
        for index in &indexes {
            frames.push(messages[*index].frame);
        }
        Part { destination: messages[indexes[0]].destination(), frames: Arc::new(frames), indexes, if_queue_missing }
    };
    let indexes = indexes_by_key(messages, Message::destination);
    Ok(in_proportion_to(bytes, || indexes.into_iter().map(to_part).collect()))
}
