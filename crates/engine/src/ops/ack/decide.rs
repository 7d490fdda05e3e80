//! Works out what each set of acks comes to. However many sets there are, it takes a few statements at most.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use freshq_protocol::Time;
use tokio::time::timeout;

use super::locate::{NamedLease, Sender, locate};
use super::resends::{Judged, forgive_resends};
use super::set::{AckSet, Acked, Refusal};
use crate::error::Result;
use crate::group::Group;
use crate::group::ordered::{
    Effect, OpenMessage, RetryRules, Settlement, ToDeadLetter, UnnamedAck, count_late, match_answers, open_messages,
    settle,
};
use crate::model::{
    Condition, Cursor, CursorKey, CursorUpdate, GroupRecord, Hold, LeaseId, Offset, Progress, Queue, Span, Version,
};
use crate::session::Session;

/// A look at the journal covers every queue, so it can be slow for reasons that have nothing to do with an ack.
const WAIT_FOR_JOURNAL: Duration = Duration::from_millis(50);

/// What a set comes to, if its change is applied.
pub(crate) struct Decision {
    /// One for each ack of the set.
    pub(crate) results: Vec<Acked>,
    pub(crate) change: Option<Change>,
}

pub(crate) struct Change {
    pub(crate) update: CursorUpdate,
    /// The lease that it is made under.
    pub(crate) lease: LeaseId,
    pub(crate) dead_letter: Option<ToDeadLetter>,
}

/// A set's cursor, as this broker knows it.
struct Known {
    key: CursorKey,
    queue: Arc<Queue>,
    group: Arc<GroupRecord>,
    cursor: Cursor,
    /// The messages under its lease, once they are at hand.
    leased: Option<Arc<[OpenMessage]>>,
}

/// A set with its group, if there is one.
struct Located<'a> {
    set: &'a AckSet<'a>,
    group: Option<Arc<Group>>,
}

impl Located<'_> {
    fn key(&self) -> Option<CursorKey> {
        Some(CursorKey { group: self.group.as_ref()?.id(), partition: self.set.address.partition })
    }

    /// Whether it may be for a group that this broker has not heard of yet.
    fn may_lack_its_group(&self, session: &Session) -> bool {
        let group_of_lease = self.set.address.lease.and_then(|lease| session.catalog.group(lease.group));
        self.group.is_none() || group_of_lease.is_none()
    }

    /// From its cursor to the last message that has been delivered. None if no message has been completed there.
    fn open_span(&self) -> Option<Span> {
        let partition = self.set.address.partition;
        let cursor = self.group.as_ref()?.read(|state| state.cursor(partition))?.cursor;
        let has_moved = cursor.version != Version::UNSTORED && cursor.position > Offset(0);
        has_moved.then(|| Span { partition, from: cursor.position, to: cursor.delivered_end() })
    }
}

async fn locate_all<'a>(session: &Session, sender: &Sender, sets: &[&'a AckSet<'a>]) -> Result<Vec<Located<'a>>> {
    let groups = locate(session, sender, &Vec::from_iter(sets.iter().map(|set| set.address))).await?;
    Ok(sets.iter().zip(groups).map(|(set, group)| Located { set, group }).collect())
}

/// A refusal that rests on memory alone may be out of date. So the journal is read if that can help, and then the
/// cursors of the sets that are still refused. After each read, the sets are decided again.
pub(crate) async fn decide(session: &Session, sender: &Sender, sets: &[AckSet<'_>]) -> Result<Vec<Decision>> {
    let sets = Vec::from_iter(sets);
    let mut located = locate_all(session, sender, &sets).await?;
    let mut decisions = decide_from_memory(session, sender, &located).await?;

    let doubted = refused_indexes(&decisions);
    let may_lack_a_group = doubted.iter().any(|index| located[*index].may_lack_its_group(session));
    if !doubted.is_empty() && Box::pin(follow_journal(session, may_lack_a_group)).await? {
        located = locate_all(session, sender, &sets).await?;
        decisions = decide_from_memory(session, sender, &located).await?;
    }

    let still_doubted = refused_indexes(&decisions);
    if !still_doubted.is_empty() {
        let doubted_sets: Vec<&AckSet<'_>> = still_doubted.iter().map(|index| sets[*index]).collect();
        let again = Box::pin(decide_afresh(session, sender, &doubted_sets)).await?;
        for (index, decision) in still_doubted.into_iter().zip(again) {
            decisions[index] = decision;
        }
    }
    Ok(decisions)
}

fn refused_indexes(decisions: &[Decision]) -> Vec<usize> {
    (0..decisions.len()).filter(|index| decisions[*index].refuses_any()).collect()
}

/// Returns whether the journal was read. Only it tells of a new group, so a set that may lack its group must wait.
///
/// Beside other brokers, most refusals are of a lease that one of them has just given. The next look at the journal
/// reads that cursor in any case, so a short wait for it saves a read. The ack does not depend on that look.
async fn follow_journal(session: &Session, may_lack_a_group: bool) -> Result<bool> {
    if may_lack_a_group {
        session.sync().await?;
        return Ok(true);
    }
    let has_peers = session.context.resources.has_peers.load(Relaxed);
    Ok(has_peers && matches!(timeout(WAIT_FOR_JOURNAL, session.sync()).await, Ok(Ok(()))))
}

async fn decide_afresh(session: &Session, sender: &Sender, sets: &[&AckSet<'_>]) -> Result<Vec<Decision>> {
    let mut located = locate_all(session, sender, sets).await?;
    session.positions.refresh(located.iter().filter_map(Located::key).collect()).await?;
    // The refresh has gone to a group's successor if it was replaced meanwhile.
    for one in &mut located {
        one.group = one.key().and_then(|key| session.catalog.group(key.group));
    }

    let mut decisions = decide_from_memory(session, sender, &located).await?;
    let mut judged = Vec::new();
    for (one, decision) in located.iter().zip(&mut decisions) {
        if let Some(open) = one.open_span() {
            judged.push(Judged { set: one.set, open, results: &mut decision.results });
        }
    }
    forgive_resends(session, judged).await?;
    Ok(decisions)
}

async fn decide_from_memory(session: &Session, sender: &Sender, located: &[Located<'_>]) -> Result<Vec<Decision>> {
    let now = session.now();
    let mut cursors: Vec<Result<Known, Refusal>> =
        located.iter().map(|one| leased_cursor(sender, one.set, one.group.as_deref(), now)).collect();
    let lacking: Vec<&mut Known> = cursors.iter_mut().flatten().filter(|known| known.leased.is_none()).collect();
    if !lacking.is_empty() {
        Box::pin(read_leased_messages(session, lacking)).await?;
    }
    let mut decisions = Vec::with_capacity(located.len());
    for (Located { set, .. }, cursor) in located.iter().zip(cursors) {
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
        let Settlement { cursor, completed, effects, dead_letter } =
            settle(&self.cursor, open, set.answers.len(), &matched, &rules, now);
        let lease_released = !matches!(cursor.hold, Hold::Leased { .. });
        let result = |effect| match effect {
            Effect::Applied => Acked::Applied { lease_released },
            Effect::DeadLettered => Acked::DeadLettered,
            Effect::Overruled => Acked::Overruled,
            Effect::Unmatched => Acked::Refused(Refusal::NotInLease),
        };
        let at_cursor = open[completed..].iter().find(|message| message.offset == cursor.position);
        let progress = Progress {
            completed,
            late: count_late(&open[..completed], &self.queue, &self.group, now),
            oldest: at_cursor.map(|message| message.created_at),
        };
        let change = Change { update: self.update(cursor, progress), lease, dead_letter };
        Decision { results: effects.into_iter().map(result).collect(), change: Some(change) }
    }

    fn update(&self, cursor: Cursor, progress: Progress) -> CursorUpdate {
        CursorUpdate { key: self.key, condition: Condition::HoldIsLive, cursor, progress }
    }
}

impl Decision {
    fn refuse(set: &AckSet<'_>, refusal: Refusal) -> Self {
        Self { results: vec![Acked::Refused(refusal); set.answers.len()], change: None }
    }

    fn refuses_any(&self) -> bool {
        self.results.iter().any(|result| matches!(result, Acked::Refused(_)))
    }
}
