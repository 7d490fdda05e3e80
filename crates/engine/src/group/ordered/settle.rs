//! What a consumer's answers do to the cursor that it has leased.

use std::cmp::Reverse;

use freshq_protocol::{AckStatus, Time};

use crate::group::answers::{Effect, Matched, RetryRules, Sequel, ToDeadLetter, severity};
use crate::group::leased::OpenMessage;
use crate::model::{Cursor, Failures, Hold};

#[derive(Debug)]
pub(crate) struct Settlement {
    pub(crate) cursor: Cursor,
    /// How many of the open messages were completed, from the first on.
    pub(crate) completed: usize,
    /// One for each answer.
    pub(crate) effects: Vec<Effect>,
    pub(crate) dead_letter: Option<ToDeadLetter>,
    /// Whether a message is out of retries, and becomes no dead letter.
    pub(crate) drops_one: bool,
}

/// Completing a message completes every earlier one of the lease. `open` are the lease's messages from the cursor on.
pub(crate) fn settle(
    leased: &Cursor,
    open: &[OpenMessage],
    answer_count: usize,
    matched: &[Matched],
    rules: &RetryRules<'_>,
    now: Time,
) -> Settlement {
    let blocker = first_unfinished(matched);
    let is_before_blocker = |one: &Matched| blocker.is_none_or(|blocker| one.message_index < blocker.message_index);
    let completed = count_completed(matched);

    let mut effects = vec![Effect::Unmatched; answer_count];
    for one in matched {
        let finishes_message = matches!(one.answer.status, AckStatus::Completed | AckStatus::Dlq);
        let is_overruled = finishes_message && !is_before_blocker(one);
        effects[one.answer_index] = if is_overruled { Effect::Overruled } else { Effect::Applied };
    }
    let mut settlement = Settlement { cursor: leased.clone(), completed, effects, dead_letter: None, drops_one: false };
    settlement.cursor.consumed += completed as u64;
    if let Some(blocker) = blocker {
        settlement.end_lease(blocker, open[blocker.message_index], rules, now);
    }

    let still_open = open[completed..].iter().find(|message| !settlement.cursor.skips(message.offset));
    if still_open.is_none() {
        settlement.cursor.hold = Hold::Free;
    }
    settlement.cursor.advance_to(still_open.map_or(leased.lease_end(), |message| message.offset));
    settlement
}

/// How many of the open messages these answers complete, from the first on.
fn count_completed(matched: &[Matched]) -> usize {
    let blocker_index = first_unfinished(matched).map_or(usize::MAX, |blocker| blocker.message_index);
    let last_completed = matched.iter().map(|one| one.message_index).filter(|index| *index < blocker_index).max();
    last_completed.map_or(0, |index| index + 1)
}

/// The earliest message that was not completed ends the lease. If it was answered twice, the harsher status counts.
fn first_unfinished(matched: &[Matched]) -> Option<&Matched> {
    matched
        .iter()
        .filter(|one| one.answer.status != AckStatus::Completed)
        .min_by_key(|one| (one.message_index, Reverse(severity(one.answer.status))))
}

impl Settlement {
    fn end_lease(&mut self, blocker: &Matched, message: OpenMessage, rules: &RetryRules<'_>, now: Time) {
        let lease_end = self.cursor.lease_end();
        self.cursor.hold = Hold::Free;
        self.effects[blocker.answer_index] = Effect::Applied;
        let redeliveries = self.cursor.redeliveries_mut();
        redeliveries.returned.add(lease_end);

        let earlier_failures = redeliveries.failures_of(message.offset);
        let sequel = rules.sequel(blocker.answer, earlier_failures);
        let Sequel::Again { rest_seconds } = sequel else {
            // Earlier messages that nobody has answered for come again, so the cursor may not pass this one yet.
            redeliveries.skipped.push(message.offset);
            redeliveries.failures = None;
            self.drops_one = sequel == Sequel::Dropped;
            if sequel == Sequel::DeadLetter {
                self.effects[blocker.answer_index] = Effect::DeadLettered;
                self.dead_letter = Some(ToDeadLetter { message, answer_index: blocker.answer_index, earlier_failures });
            }
            return;
        };
        if blocker.answer.status == AckStatus::Failed {
            redeliveries.failures = Some(Failures { offset: message.offset, count: earlier_failures + 1 });
        }
        if rest_seconds > 0.0 {
            self.cursor.hold = Hold::Resting { until: now.plus(rest_seconds) };
        }
    }
}

/// Whether an ack that names no lease may settle the live one.
///
/// Such an ack may come from an earlier holder: of a lease that expired, or of a message that has since been replayed.
/// Then it is refused. But consumers that never name their lease could then never finish the message. So the refusal
/// is noted, and if that lease too ends with the message open, the next such ack is taken.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum UnnamedAck {
    Accepted,
    /// With the cursor that notes the refusal, unless it is noted already.
    Refused(Option<Cursor>),
}

impl UnnamedAck {
    pub(crate) fn judge(leased: &Cursor, open: &[OpenMessage], matched: &[Matched]) -> Self {
        let has_expired_before = matched.iter().any(|one| leased.times_expired(open[one.message_index].offset) > 0);
        if !has_expired_before && !completes_others_through_replays(open, matched) {
            return Self::Accepted;
        }
        let live_lease = leased.unfinished_lease();
        match leased.redeliveries.as_ref().and_then(|redeliveries| redeliveries.refused_unnamed_ack) {
            Some(lease) if Some(lease) == live_lease => Self::Refused(None),
            Some(_) => Self::Accepted,
            None => {
                let mut noted = leased.clone();
                noted.redeliveries_mut().refused_unnamed_ack = live_lease;
                Self::Refused(Some(noted))
            }
        }
    }
}

/// A late completion of a dead letter's original does no harm to its replay, since that work has been done. But it
/// would also complete the messages before the replay, which its sender has never seen.
///
/// Earlier replays do not count. Otherwise a consumer that acks only the last message of each batch would be refused
/// for every batch of a long replay.
fn completes_others_through_replays(open: &[OpenMessage], matched: &[Matched]) -> bool {
    let completed = &open[..count_completed(matched)];
    let last_original = completed.iter().rposition(|message| !message.is_replay);
    last_original.is_some_and(|index| matched.iter().all(|one| one.message_index != index))
}

#[cfg(test)]
mod tests {
    use AckStatus::{Completed, Dlq, Failed, Retry};

    use freshq_protocol::QueueOptions;

    use super::*;
    use crate::group::answers::{Answer, match_answers};
    use crate::model::IdHash;
    use crate::model::{LeaseId, Offset};

    fn lease(cursor: &Cursor, lease: i64, count: usize) -> Cursor {
        let hold = Hold::Leased { lease: LeaseId(lease), end: cursor.position + count, until: Time(1) };
        Cursor { hold, ..cursor.clone() }
    }

    /// Ids from this one on are replays.
    const REPLAY: u8 = 100;

    fn messages(cursor: &Cursor, ids: &[u8]) -> Vec<OpenMessage> {
        let message = |(index, id): (usize, &u8)| OpenMessage {
            offset: cursor.position + index,
            created_at: Time::EPOCH,
            id: IdHash([*id; 16]),
            bytes: 0,
            is_replay: *id >= REPLAY,
        };
        ids.iter().enumerate().map(message).collect()
    }

    fn matched(open: &[OpenMessage], answers: &[(u8, AckStatus)]) -> Vec<Matched> {
        let answer = |&(id, status): &(u8, AckStatus)| Answer { id: IdHash([id; 16]), status, delay_ms: None };
        match_answers(open, &Vec::from_iter(answers.iter().map(answer)))
    }

    /// Leases messages with these ids, from the cursor on, and answers.
    fn answer(cursor: &Cursor, ids: &[u8], answers: &[(u8, AckStatus)], options: &QueueOptions) -> Settlement {
        let open = messages(cursor, ids);
        let rules = RetryRules { options, jitter: 0.0 };
        settle(&lease(cursor, 2, ids.len()), &open, answers.len(), &matched(&open, answers), &rules, Time::EPOCH)
    }

    fn judge(leased: &Cursor, ids: &[u8], answers: &[(u8, AckStatus)]) -> UnnamedAck {
        let open = messages(leased, ids);
        UnnamedAck::judge(leased, &open, &matched(&open, answers))
    }

    fn answer_first(ids: &[u8], answers: &[(u8, AckStatus)]) -> Settlement {
        answer(&Cursor::default(), ids, answers, &QueueOptions::default())
    }

    #[test]
    fn the_cursor_stops_before_the_first_unfinished_message() {
        let settled = answer_first(&[1, 2, 3, 4], &[(4, Completed), (3, Retry), (1, Completed), (9, Completed)]);
        assert_eq!((settled.cursor.position, settled.cursor.hold), (Offset(1), Hold::Free));
        assert_eq!(settled.effects, [Effect::Overruled, Effect::Applied, Effect::Applied, Effect::Unmatched]);
    }

    #[test]
    fn a_lease_lives_on_until_its_last_message_is_completed() {
        let partly = answer_first(&[1, 2, 3], &[(2, Completed)]);
        assert_eq!((partly.completed, partly.cursor.unfinished_lease()), (2, Some(LeaseId(2))));
        assert_eq!(answer_first(&[1, 2, 3], &[(3, Completed)]).cursor.hold, Hold::Free);
    }

    #[test]
    fn a_dead_letter_completes_nothing_before_it() {
        let settled = answer_first(&[1, 2, 3], &[(2, Dlq)]);
        assert_eq!((settled.cursor.position, settled.dead_letter.unwrap().message.offset), (Offset(0), Offset(1)));
        assert!(settled.cursor.skips(Offset(1)));
        assert_eq!(answer_first(&[1, 2, 3], &[(1, Dlq)]).cursor.position, Offset(1));
    }

    #[test]
    fn the_harsher_of_two_answers_counts() {
        let settled = answer_first(&[1], &[(1, Completed), (1, Dlq), (1, Retry)]);
        assert_eq!(settled.effects, [Effect::Overruled, Effect::DeadLettered, Effect::Applied]);
    }

    #[test]
    fn a_repeated_id_is_taken_in_order() {
        assert_eq!(answer_first(&[7, 8, 7], &[(7, Completed)]).cursor.position, Offset(1));
        assert_eq!(answer_first(&[7, 8, 7], &[(8, Completed), (7, Completed), (7, Completed)]).completed, 3);
    }

    #[test]
    fn the_delay_doubles_and_the_count_stays_with_its_message() {
        let options = QueueOptions { retry_limit: 2, retry_delay: 100, ..QueueOptions::default() };
        let once = answer(&Cursor::default(), &[1, 2], &[(1, Failed)], &options).cursor;
        let twice = answer(&once, &[1, 2], &[(1, Failed)], &options).cursor;
        assert_eq!((once.held_until(), twice.held_until()), (Some(Time(100_000)), Some(Time(200_000))));
        assert!(answer(&twice, &[1, 2], &[(1, Failed)], &options).dead_letter.is_some());
        assert!(answer(&twice, &[1, 2], &[(1, Completed), (2, Failed)], &options).dead_letter.is_none());
    }

    #[test]
    fn after_an_expiry_acks_without_a_lease_are_refused_for_one_lease() {
        let complete = |leased: &Cursor, id| judge(leased, &[0, 1, 2, 3, 4], &[(id, Completed)]);
        let mut cursor = lease(&Cursor::default(), 2, 5);
        assert_eq!(complete(&cursor, 0), UnnamedAck::Accepted);
        cursor.redeliveries_mut().expired.add(Offset(3));
        assert_eq!(complete(&cursor, 3), UnnamedAck::Accepted);

        let UnnamedAck::Refused(Some(noted)) = complete(&cursor, 0) else { panic!() };
        assert_eq!(complete(&noted, 0), UnnamedAck::Refused(None));
        assert_eq!(complete(&lease(&noted, 4, 5), 0), UnnamedAck::Accepted);
    }

    #[test]
    fn an_ack_without_a_lease_completes_no_other_message_through_a_replay() {
        let cursor = lease(&Cursor::default(), 2, 3);
        let is_accepted = |ids: &[u8], answers: &[_]| judge(&cursor, ids, answers) == UnnamedAck::Accepted;
        assert!(!is_accepted(&[1, REPLAY, 2], &[(REPLAY, Completed)]));
        assert!(!is_accepted(&[REPLAY, 1, REPLAY + 1], &[(REPLAY, Completed), (REPLAY + 1, Completed)]));
        assert!(!is_accepted(&[1, 2, REPLAY], &[(REPLAY, Completed), (1, Completed)]));

        assert!(is_accepted(&[REPLAY, REPLAY + 1, 1], &[(REPLAY + 1, Completed)]));
        assert!(is_accepted(&[1, 2, REPLAY], &[(2, Completed), (REPLAY, Completed)]));
        assert!(is_accepted(&[1, REPLAY, REPLAY + 1], &[(REPLAY, Failed), (REPLAY + 1, Completed)]));
    }

    #[test]
    fn a_refusal_stays_noted_while_its_lease_moves_on() {
        let cursor = lease(&Cursor::default(), 2, 2);
        let UnnamedAck::Refused(Some(mut noted)) = judge(&cursor, &[1, REPLAY], &[(REPLAY, Completed)]) else {
            panic!()
        };
        noted.advance_to(Offset(1));
        noted.redeliveries_mut().expired.add(Offset(2));
        assert_eq!(judge(&lease(&noted, 4, 1), &[REPLAY], &[(REPLAY, Completed)]), UnnamedAck::Accepted);
    }
}
