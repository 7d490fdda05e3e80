//! Decides acks on ordered queues, from what this broker knows of their cursors.

use std::sync::Arc;

use freshq_protocol::Time;

use super::decision::{Change, Decision, Update};
use super::locate::{Located, NamedLease, Sender};
use super::set::{AckSet, Acked, Refusal};
use crate::error::Result;
use crate::group::Group;
use crate::group::answers::{RetryRules, match_answers};
use crate::group::leased::{OpenMessage, completion, open_messages};
use crate::group::ordered::{Settlement, UnnamedAck, settle};
use crate::model::{Condition, Cursor, CursorKey, CursorUpdate, GroupRecord, Hold, Progress, Queue, Span};
use crate::session::Session;

/// A set's cursor, as this broker knows it.
struct Known {
    key: CursorKey,
    queue: Arc<Queue>,
    group: Arc<GroupRecord>,
    cursor: Cursor,
    retry_due_at: Option<Time>,
    /// The messages under its lease, once they are at hand.
    leased: Option<Arc<[OpenMessage]>>,
}

/// One for each set.
pub(super) async fn decide(session: &Session, sender: &Sender, located: &[&Located<'_>]) -> Result<Vec<Decision>> {
    let now = session.now();
    let mut cursors: Vec<Result<Known, Refusal>> =
        located.iter().map(|one| leased_cursor(sender, one.set, one.group.as_deref(), now)).collect();
    let lacking: Vec<&mut Known> = cursors.iter_mut().flatten().filter(|known| known.leased.is_none()).collect();
    if !lacking.is_empty() {
        Box::pin(read_leased_messages(session, lacking)).await?;
    }
    let mut decisions = Vec::with_capacity(located.len());
    for (Located { set, .. }, cursor) in located.iter().copied().zip(cursors) {
        decisions.push(match cursor {
            Ok(known) => known.decide(sender, set, now),
            Err(refusal) => Decision::refuse(set, refusal),
        });
    }
    Ok(decisions)
}

/// The set's cursor, if it is under a live lease that the set may settle.
fn leased_cursor(sender: &Sender, set: &AckSet<'_>, group: Option<&Group>, now: Time) -> Result<Known, Refusal> {
    let partition = set.address.partition;
    let known = group.and_then(|group| {
        group.read(|state| {
            let view = state.cursor(partition)?;
            Some(Known {
                key: CursorKey { group: group.id(), partition },
                queue: state.queue().clone(),
                group: state.record().clone(),
                cursor: view.cursor,
                retry_due_at: view.retry_due_at,
                leased: view.leased,
            })
        })
    });
    let known = known.ok_or(Refusal::NoCursor)?;
    let lease = known.cursor.live_lease(now).ok_or(Refusal::LeaseLost)?;
    if sender.named_lease(set.address, lease) == NamedLease::Another {
        return Err(Refusal::LeaseLost);
    }
    Ok(known)
}

/// For leases that another broker gave, or that there was no room to remember.
async fn read_leased_messages(session: &Session, cursors: Vec<&mut Known>) -> Result<()> {
    let spans: Vec<Span> = cursors.iter().map(|known| known.leased_span()).collect();
    let mut messages = vec![Vec::new(); spans.len()];
    let collect = |index: usize, segments: &[_]| {
        let Known { cursor, group, .. } = &*cursors[index];
        messages[index].extend(open_messages(segments, spans[index], cursor, &group.name));
    };
    session.reader.read_all(&spans, collect).await?;
    for (known, messages) in cursors.into_iter().zip(messages) {
        let messages: Arc<[OpenMessage]> = messages.into();
        remember(session, known, &messages);
        known.leased = Some(messages);
    }
    Ok(())
}

/// Spares the lease's later acks the same read.
fn remember(session: &Session, known: &Known, messages: &Arc<[OpenMessage]>) {
    if let Some(lease) = known.cursor.unfinished_lease()
        && let Some(group) = session.catalog.group(known.key.group)
        && let Some(remembered) = session.lease_cache.remember(lease, messages)
    {
        group.change(session.now(), |state| state.remember_leased(known.key.partition, remembered));
    }
}

impl Known {
    fn leased_span(&self) -> Span {
        Span { partition: self.key.partition, from: self.cursor.position, to: self.cursor.lease_end() }
    }

    fn decide(&self, sender: &Sender, set: &AckSet<'_>, now: Time) -> Decision {
        let (Some(leased), Some(lease)) = (&self.leased, self.cursor.unfinished_lease()) else {
            return Decision::refuse(set, Refusal::LeaseLost);
        };
        let open = &leased[leased.partition_point(|message| message.offset < self.cursor.position)..];
        let matched = match_answers(open, &set.answers);
        if matched.is_empty() {
            return Decision::refuse(set, Refusal::NotInLease);
        }
        if sender.named_lease(set.address, lease) == NamedLease::None
            && let UnnamedAck::Refused(note) = UnnamedAck::judge(&self.cursor, open, &matched)
        {
            let change = note.map(|cursor| Change {
                update: self.update(cursor, Progress::default()),
                lease,
                dead_letter: None,
            });
            return Decision { change, ..Decision::refuse(set, Refusal::LeaseNotNamed) };
        }

        let rules = RetryRules { options: &self.queue.options, jitter: fastrand::f64() };
        let Settlement { cursor, completed, effects, dead_letter, drops_one } =
            settle(&self.cursor, open, set.answers.len(), &matched, &rules, now);
        let lease_released = !matches!(cursor.hold, Hold::Leased { .. });
        let at_cursor = open[completed..].iter().find(|message| message.offset == cursor.position);
        let progress = Progress {
            dropped: drops_one.into(),
            put_off: set.answers.iter().filter(|answer| answer.puts_off()).count(),
            oldest: at_cursor.map(|message| message.created_at),
            ..completion(&open[..completed], self.retry_due_at, &self.queue, &self.group, now)
        };
        let change = Change { update: self.update(cursor, progress), lease, dead_letter };
        let results = effects.into_iter().map(|effect| Acked::of(effect, lease_released)).collect();
        Decision { acks: set.indexes.clone(), results, change: Some(change) }
    }

    fn update(&self, cursor: Cursor, progress: Progress) -> Update {
        Update::Cursor(CursorUpdate { key: self.key, condition: Condition::HoldIsLive, cursor, progress })
    }
}
