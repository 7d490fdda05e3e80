//! What a claim does with the messages that it has leased, once it has read them.

use freshq_protocol::Time;

use crate::group::leased::{OpenMessage, is_late, waited};
use crate::model::{
    Commit, Condition, GroupRecord, KeyedRange, MessageState, NewDeadLetter, Offset, Places, Progress, Queue,
    RangeUpdate, Segment, Span, Transition,
};
use crate::storage::{ReadEnd, SpanRead};

/// The messages of a damaged segment rest for this long, so that they do not fail every pop.
const REST_WHILE_DAMAGED_SECONDS: f64 = 5.0;

/// Messages of one range that a claim has just leased.
#[derive(Clone, Debug)]
pub(crate) struct Held {
    pub(crate) range: KeyedRange,
    pub(crate) places: Places,
    pub(crate) state: MessageState,
    /// The state that they had before.
    pub(crate) before: MessageState,
}

impl Held {
    /// The messages of a new range that are in the claim's state. Others there may be those of other claims.
    pub(crate) fn all_in(range: KeyedRange, state: MessageState, before: MessageState) -> Option<Self> {
        let places = range.range.cohorts.iter().find(|cohort| cohort.state == state)?.places;
        Some(Self { range, places, state, before })
    }

    /// An update for some of them. It needs no live lease, since nobody else has been given them while they are in
    /// this state.
    pub(crate) fn update(&self, places: Places, to: Option<MessageState>) -> RangeUpdate {
        RangeUpdate::new(self.range.clone(), vec![self.transition(places, to)])
    }

    /// The state of messages that were not delivered after all, and are to rest.
    pub(crate) fn resting_until(&self, until: Time) -> MessageState {
        MessageState { lease: None, until, expiries: self.state.expiries, ..self.before }
    }

    fn transition(&self, places: Places, to: Option<MessageState>) -> Transition {
        Transition { places, from: self.state, condition: Condition::None, to }
    }

    fn span(&self) -> Span {
        self.range.span_of(self.places)
    }
}

/// Spans that cover all these messages, in order and apart from one another.
pub(crate) fn spans_of<'a>(held: impl Iterator<Item = &'a Held>) -> Vec<Span> {
    Span::joined(held.map(Held::span).collect())
}

/// What a claim is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Aim {
    /// It has room for this many more messages.
    Deliver(usize),
    /// It makes dead letters of the messages created before this time, and delivers none.
    DeadLetterOlder(Time),
}

/// What becomes of the messages of one [`Held`].
#[derive(Debug, Default)]
pub(crate) struct Classified {
    /// Those to deliver, and their places.
    pub(crate) messages: Vec<OpenMessage>,
    pub(crate) delivered: Places,
    /// The longest that one of them was ready before this claim, in seconds.
    pub(crate) longest_wait: f64,
    dead_letters: Vec<NewDeadLetter>,
    pub(crate) dead: Places,
    /// Those that the group is never to be given: they are deleted, or are for another group.
    pub(crate) passed_over: Places,
    /// For all but the delivered and the dead.
    transitions: Vec<Transition>,
}

pub(crate) struct Classifier<'a> {
    pub(crate) queue: &'a Queue,
    pub(crate) group: &'a GroupRecord,
    /// From [`spans_of`], with what was read of each.
    pub(crate) spans: &'a [Span],
    pub(crate) reads: &'a [SpanRead],
    pub(crate) now: Time,
}

enum Verdict<'a> {
    Deliver(&'a Segment),
    DeadLetter(&'a Segment, String),
    PassOver,
    /// With the time from which it is ready, if that is to change.
    PutBack(Option<Time>),
}

impl Classifier<'_> {
    pub(crate) fn classify(&self, held: &Held, aim: &mut Aim) -> Classified {
        let span = held.span();
        let read =
            &self.reads[self.spans.partition_point(|one| (one.partition, one.to) <= (span.partition, span.from))];
        let mut classified = Classified::default();
        for place in held.places.iter() {
            let offset = held.range.range.first + place;
            let one = Places::one(place);
            match self.judge(held, offset, read, aim) {
                Verdict::Deliver(segment) => {
                    classified.messages.push(OpenMessage::at(segment, offset));
                    classified.delivered = classified.delivered | one;
                }
                Verdict::DeadLetter(segment, error) => {
                    let retries = held.state.failures.max(held.state.expiries);
                    classified.dead_letters.push(NewDeadLetter::copy(
                        held.range.key.cursor,
                        segment,
                        offset,
                        retries,
                        error,
                    ));
                    classified.dead = classified.dead | one;
                }
                Verdict::PassOver => {
                    classified.passed_over = classified.passed_over | one;
                    held.transition(one, None).add_to(&mut classified.transitions);
                }
                Verdict::PutBack(until) => {
                    let state = until.map_or(held.before, |until| held.resting_until(until));
                    held.transition(one, Some(state)).add_to(&mut classified.transitions);
                }
            }
        }
        classified.longest_wait = classified.messages.first().map_or(0.0, |first| self.wait_of(first, held));
        classified
    }

    fn wait_of(&self, message: &OpenMessage, held: &Held) -> f64 {
        match held.before.deliveries {
            0 => waited(message, self.queue, self.now),
            _ => self.now.since(held.before.until),
        }
    }

    fn judge<'a>(&self, held: &Held, offset: Offset, read: &'a SpanRead, aim: &mut Aim) -> Verdict<'a> {
        if offset < held.range.range.deleted_before {
            return Verdict::PassOver;
        }
        let Some(segment) = read.segments.get(read.segments.partition_point(|segment| segment.end() <= offset)) else {
            return match &read.end {
                ReadEnd::Complete => Verdict::PassOver,
                ReadEnd::Damaged(damage) if offset < damage.end => {
                    Verdict::PutBack(Some(self.now.plus(REST_WHILE_DAMAGED_SECONDS)))
                }
                _ => Verdict::PutBack(None),
            };
        };
        if !segment.holds(offset) || !segment.frames.is_for(segment.first.count_to(offset), &self.group.name) {
            return Verdict::PassOver;
        }
        let options = &self.queue.options;
        // It is blamed only if it was alone in the last lease that expired.
        let was_alone = held.before.lease.is_some_and(|lease| lease.is_for_one_message());
        if was_alone && options.max_deliveries > 0 && held.state.expiries >= options.max_deliveries {
            return Verdict::DeadLetter(segment, NewDeadLetter::expired_reason(held.state.expiries));
        }
        let due_at = segment.created_at.plus(options.delayed_processing.into());
        let is_new = held.before.deliveries == 0;
        let is_delayed = is_new && options.delayed_processing > 0 && due_at > self.now;
        match aim {
            Aim::DeadLetterOlder(time) if segment.created_at < *time => {
                Verdict::DeadLetter(segment, NewDeadLetter::overdue_reason(options.max_wait_time_seconds))
            }
            Aim::Deliver(room) if *room > 0 && !is_delayed => {
                *room -= 1;
                Verdict::Deliver(segment)
            }
            _ => Verdict::PutBack(is_new.then_some(due_at)),
        }
    }
}

impl Classified {
    /// The update for all that is neither delivered nor dead, if there is any.
    pub(crate) fn rest(&self, held: &Held) -> Option<RangeUpdate> {
        (!self.transitions.is_empty()).then(|| RangeUpdate::new(held.range.clone(), self.transitions.clone()))
    }

    /// Completes the delivered messages at once, for `autoAck`.
    pub(crate) fn completion(&self, held: &Held, queue: &Queue, group: &GroupRecord, now: Time) -> RangeUpdate {
        let started_at = held.state.first_delivered_at.unwrap_or(now);
        let late = self.messages.iter().filter(|message| is_late(message, queue, group, started_at)).count();
        let progress =
            Progress { completed: self.messages.len(), late, longest_wait: self.longest_wait, ..Progress::default() };
        RangeUpdate { progress, ..held.update(self.delivered, None) }
    }

    pub(crate) fn dead_letter_commit(&self, held: &Held) -> Commit {
        let range_updates = vec![held.update(self.dead, None)];
        Commit { range_updates, dead_letters: self.dead_letters.clone(), ..Commit::whole() }
    }
}
