//! What a consumer's answers do to the messages that it has leased. Each settles its own message and no other.

use std::cmp::Reverse;

use freshq_protocol::{AckStatus, Time};

use super::leases::LeaseView;
use crate::group::answers::{Answer, Effect, Matched, RetryRules, Sequel, ToDeadLetter, match_answers, severity};
use crate::group::leased::{OpenMessage, is_late};
use crate::model::{
    Cohort, Condition, GroupRecord, KeyedRange, LeaseId, MessageState, Places, Queue, RangeUpdate, Span, Transition,
};

impl LeaseView {
    /// Its messages in each of its ranges, while it lives.
    pub(crate) fn cohorts(&self, now: Time) -> impl Iterator<Item = (&KeyedRange, &Cohort)> {
        let all = self.ranges.iter().flat_map(|keyed| keyed.range.cohorts.iter().map(move |cohort| (keyed, cohort)));
        all.filter(move |(_, cohort)| cohort.state.live_lease(now) == Some(self.lease))
    }

    /// Spans that cover its messages.
    pub(crate) fn spans(&self, now: Time) -> Vec<Span> {
        Span::joined(self.cohorts(now).map(|(keyed, cohort)| keyed.span_of(cohort.places)).collect())
    }
}

/// The open messages of one partition that some answers may settle.
#[derive(Default)]
pub(crate) struct HeldMessages<'a> {
    messages: Vec<OpenMessage>,
    /// One for each message.
    holdings: Vec<Holding<'a>>,
}

#[derive(Clone, Copy)]
struct Holding<'a> {
    range: &'a KeyedRange,
    place: usize,
    lease: LeaseId,
    state: &'a MessageState,
    /// Whether the answers' sender has named this lease.
    is_named: bool,
}

/// What some of the answers do to one range.
#[derive(Debug)]
pub(crate) struct RangeSettlement {
    pub(crate) lease: LeaseId,
    /// It may have no transitions.
    pub(crate) update: RangeUpdate,
    /// The indexes of its answers, and what came of each.
    pub(crate) answers: Vec<usize>,
    pub(crate) effects: Vec<Effect>,
    /// Its `answer_index` counts among the answers of this settlement.
    pub(crate) dead_letter: Option<ToDeadLetter>,
}

pub(crate) struct Settlements {
    /// An answer that is in none of them matches no message.
    pub(crate) ranges: Vec<RangeSettlement>,
    /// Whether every held message is settled.
    pub(crate) leave_none_open: bool,
}

impl<'a> HeldMessages<'a> {
    /// The view must have its messages.
    pub(crate) fn add(&mut self, view: &'a LeaseView, is_named: bool, now: Time) {
        let messages = view.messages.as_deref().unwrap_or_default();
        for range in &view.ranges {
            let open = &range.range;
            let inside = &messages[messages.partition_point(|message| message.offset < open.first)..];
            for message in inside.iter().take_while(|message| open.place_of(message.offset).is_some()) {
                let state = open.state_of(message.offset).filter(|state| state.live_lease(now) == Some(view.lease));
                if let Some(state) = state {
                    let place = open.first.count_to(message.offset);
                    self.messages.push(*message);
                    self.holdings.push(Holding { range, place, lease: view.lease, state, is_named });
                }
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub(crate) fn settle(
        &self,
        answers: &[Answer],
        queue: &Queue,
        group: &GroupRecord,
        jitter: f64,
        now: Time,
    ) -> Settlements {
        let rules = RetryRules { options: &queue.options, jitter };
        let mut matched = match_answers(&self.messages, answers);
        matched.sort_by_key(|one| (one.message_index, Reverse(severity(one.answer.status))));

        let mut ranges: Vec<RangeSettlement> = Vec::new();
        let mut settled = 0;
        for of_message in matched.chunk_by(|a, b| a.message_index == b.message_index) {
            let answer = of_message[0].answer;
            let message = self.messages[of_message[0].message_index];
            let holding = self.holdings[of_message[0].message_index];
            if holding.must_name_its_lease() {
                holding.settlement_in(&mut ranges).refuse_unnamed(holding, of_message);
                continue;
            }
            settled += 1;
            let sequel = rules.sequel(answer, holding.state.failures);
            if sequel == Sequel::DeadLetter {
                // A dead letter needs a commit that is whole, so it goes apart from the rest.
                let mut alone = holding.new_settlement();
                alone.dead_letter =
                    Some(ToDeadLetter { message, answer_index: 0, earlier_failures: holding.state.failures });
                alone.add(holding, of_message, sequel, now);
                ranges.push(alone);
                continue;
            }
            let settlement = holding.settlement_in(&mut ranges);
            settlement.add(holding, of_message, sequel, now);
            settlement.update.progress.dropped += usize::from(sequel == Sequel::Dropped);
            settlement.update.progress.put_off += usize::from(answer.puts_off());
            if sequel == Sequel::Completed {
                let started_at = holding.state.first_delivered_at.unwrap_or(now);
                settlement.update.progress.completed += 1;
                settlement.update.progress.late += usize::from(is_late(&message, queue, group, started_at));
            }
        }
        Settlements { ranges, leave_none_open: settled == self.messages.len() }
    }
}

impl Holding<'_> {
    /// An ack that names no lease may come from the holder of one that expired, so it is refused. But consumers that
    /// never name their lease could then never finish the message. So that holds for one lease only.
    fn must_name_its_lease(&self) -> bool {
        let was_refused_before = self.state.refused_unnamed_ack.is_some_and(|lease| lease != self.lease);
        !self.is_named && self.state.expiries > 0 && !was_refused_before
    }

    fn new_settlement(&self) -> RangeSettlement {
        RangeSettlement {
            lease: self.lease,
            update: RangeUpdate::new(self.range.clone(), Vec::new()),
            answers: Vec::new(),
            effects: Vec::new(),
            dead_letter: None,
        }
    }

    /// The last settlement, if it can take this message too, or else a new one.
    fn settlement_in<'s>(&self, settlements: &'s mut Vec<RangeSettlement>) -> &'s mut RangeSettlement {
        let can_take = |last: &RangeSettlement| {
            last.update.key == self.range.key && last.lease == self.lease && last.dead_letter.is_none()
        };
        if !settlements.last().is_some_and(can_take) {
            settlements.push(self.new_settlement());
        }
        settlements.last_mut().expect("there is one by now")
    }

    fn transition(&self, to: Option<MessageState>) -> Transition {
        Transition { places: Places::one(self.place), from: *self.state, condition: Condition::HoldIsLive, to }
    }
}

impl RangeSettlement {
    /// `of_message` are all the answers for one message, the harshest first.
    fn add(&mut self, holding: Holding<'_>, of_message: &[Matched], sequel: Sequel, now: Time) {
        let status = of_message[0].answer.status;
        let to = match sequel {
            Sequel::Again { rest_seconds } => Some(MessageState {
                lease: None,
                until: now.plus(rest_seconds),
                failures: holding.state.failures + u32::from(status == AckStatus::Failed),
                ..*holding.state
            }),
            Sequel::Completed | Sequel::DeadLetter | Sequel::Dropped => None,
        };
        holding.transition(to).add_to(&mut self.update.transitions);
        for one in of_message {
            self.answers.push(one.answer_index);
            self.effects.push(match sequel {
                _ if one.answer.status != status => Effect::Overruled,
                Sequel::DeadLetter => Effect::DeadLettered,
                _ => Effect::Applied,
            });
        }
    }

    fn refuse_unnamed(&mut self, holding: Holding<'_>, of_message: &[Matched]) {
        if holding.state.refused_unnamed_ack.is_none() {
            let noted = MessageState { refused_unnamed_ack: Some(holding.lease), ..*holding.state };
            holding.transition(Some(noted)).add_to(&mut self.update.transitions);
        }
        for one in of_message {
            self.answers.push(one.answer_index);
            self.effects.push(Effect::LeaseNotNamed);
        }
    }
}
