//! The messages that a group is to be given, without their payloads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use freshq_protocol::Time;

use crate::model::{Cursor, GroupRecord, IdHash, LeaseId, Offset, Progress, Queue, Segment, Span};

#[derive(Clone, Copy, Debug)]
pub(crate) struct OpenMessage {
    pub(crate) offset: Offset,
    pub(crate) created_at: Time,
    pub(crate) id: IdHash,
    pub(crate) bytes: u32,
    /// It was a dead letter, so an earlier message had the same id.
    pub(crate) is_replay: bool,
}

impl OpenMessage {
    #[inline]
    pub(crate) fn at(segment: &Segment, offset: Offset) -> Self {
        let index = segment.first.count_to(offset);
        Self {
            offset,
            created_at: segment.created_at,
            id: segment.frames.ids()[index],
            bytes: segment.frames.size_of(index..index + 1) as u32,
            is_replay: segment.frames.is_replay(index),
        }
    }
}

/// The messages of `span`, without those that are for another group or are dead letters already.
pub(crate) fn open_messages(segments: &[Segment], span: Span, cursor: &Cursor, group: &str) -> Vec<OpenMessage> {
    let count = segments.last().map_or(0, |last| span.from.count_to(last.end().min(span.to)));
    let mut messages = Vec::with_capacity(count);
    for segment in segments {
        for offset in segment.offsets_in(span) {
            let index = segment.first.count_to(offset);
            if segment.frames.is_for(index, group) && !cursor.skips(offset) {
                messages.push(OpenMessage::at(segment, offset));
            }
        }
    }
    messages
}

/// For how long a message has been due at this time.
pub(crate) fn waited(message: &OpenMessage, queue: &Queue, time: Time) -> f64 {
    time.since(message.created_at.plus(queue.options.delayed_processing.into()))
}

/// Whether a message had waited longer than its group's promise by this time.
pub(crate) fn is_late(message: &OpenMessage, queue: &Queue, group: &GroupRecord, time: Time) -> bool {
    group.promise.is_some_and(|promise| waited(message, queue, time) > promise.max_lag_seconds)
}

/// What it means to complete these messages of an ordered partition. If the first is a retry, it has waited only since
/// that was due.
pub(crate) fn completion(
    messages: &[OpenMessage],
    retry_due_at: Option<Time>,
    queue: &Queue,
    group: &GroupRecord,
    now: Time,
) -> Progress {
    let retry_wait = retry_due_at.filter(|_| !messages.is_empty()).map(|due_at| now.since(due_at));
    let is_retry_late = retry_wait.zip(group.promise).is_some_and(|(wait, promise)| wait > promise.max_lag_seconds);
    let ordinary = &messages[usize::from(retry_wait.is_some())..];
    let ordinary_wait = ordinary.first().map_or(0.0, |first| waited(first, queue, now));
    Progress {
        completed: messages.len(),
        late: usize::from(is_retry_late) + ordinary.partition_point(|message| is_late(message, queue, group, now)),
        longest_wait: ordinary_wait.max(retry_wait.unwrap_or(0.0)),
        ..Progress::default()
    }
}

/// Counts the memory of all [`LeasedMessages`]. Past its budget a lease is not remembered, and its acks read the
/// messages again.
pub(crate) struct LeaseCache {
    budget: usize,
    bytes: Arc<AtomicUsize>,
}

impl LeaseCache {
    pub(crate) fn new(budget: usize) -> Self {
        Self { budget, bytes: Arc::default() }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(crate) fn remember(&self, lease: LeaseId, messages: &Arc<[OpenMessage]>) -> Option<Box<LeasedMessages>> {
        let add = |bytes: usize| Some(bytes + size_of_val(&**messages)).filter(|sum| *sum <= self.budget);
        self.bytes.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Box::new(LeasedMessages { lease, messages: messages.clone(), cache_bytes: self.bytes.clone() }))
    }
}

/// The messages under one lease on one partition.
pub(crate) struct LeasedMessages {
    pub(super) lease: LeaseId,
    pub(super) messages: Arc<[OpenMessage]>,
    cache_bytes: Arc<AtomicUsize>,
}

impl Drop for LeasedMessages {
    fn drop(&mut self) {
        self.cache_bytes.fetch_sub(size_of_val(&*self.messages), Relaxed);
    }
}
