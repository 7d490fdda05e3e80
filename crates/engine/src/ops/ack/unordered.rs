//! Decides acks on unordered queues, from what this broker knows of their leases.

use std::sync::Arc;

use freshq_protocol::Time;

use super::decision::{Change, Decision, Update};
use super::locate::{Located, NamedLease, Sender};
use super::set::{AckSet, Acked, Refusal};
use crate::error::Result;
use crate::group::Group;
use crate::group::leased::OpenMessage;
use crate::group::unordered::{HeldMessages, LeaseView, RangeSettlement, Settlements};
use crate::model::{RangeId, Segment, Span};
use crate::session::Session;
use crate::storage::IdRun;

/// A set with the live leases that it may settle.
struct Known<'a> {
    set: &'a AckSet<'a>,
    group: &'a Group,
    leases: Vec<LeaseView>,
}

/// A lease whose messages are not at hand.
struct Unread<'a> {
    group: &'a Group,
    view: &'a mut LeaseView,
    messages: Vec<OpenMessage>,
}

/// For each set, a decision for each range that it touches, and one for the acks that are refused. Each set must
/// have a group.
pub(super) async fn decide(session: &Session, sender: &Sender, located: &[&Located<'_>]) -> Result<Vec<Vec<Decision>>> {
    let mut known: Vec<Known<'_>> =
        located.iter().filter_map(|one| Some(Known::of(one.set, one.group.as_ref()?, sender))).collect();
    let mut unread = Vec::new();
    for Known { group, leases, .. } in &mut known {
        let lacking = leases.iter_mut().filter(|view| view.messages.is_none());
        unread.extend(lacking.map(|view| Unread { group, view, messages: Vec::new() }));
    }
    if !unread.is_empty() {
        Box::pin(read_leased_messages(session, unread)).await?;
    }
    let now = session.now();
    Ok(known.iter().map(|one| one.decide(sender, now)).collect())
}

impl<'a> Known<'a> {
    fn of(set: &'a AckSet<'a>, group: &'a Group, sender: &Sender) -> Self {
        let partition = set.address.partition;
        let leases = group.read(|state| {
            let view = |lease| state.ranges().lease_view(lease, partition);
            match set.address.lease {
                Some(lease) => Vec::from_iter(view(lease.id)),
                None => (state.ranges().leases_on(partition))
                    .filter(|lease| sender.named_lease(set.address, *lease) != NamedLease::Another)
                    .filter_map(view)
                    .collect(),
            }
        });
        Self { set, group, leases }
    }

    fn decide(&self, sender: &Sender, now: Time) -> Vec<Decision> {
        let set = self.set;
        let mut held = HeldMessages::default();
        for view in &self.leases {
            held.add(view, sender.named_lease(set.address, view.lease) == NamedLease::This, now);
        }
        if held.is_empty() {
            return vec![Decision::refuse(set, Refusal::LeaseLost)];
        }
        let Settlements { ranges, leave_none_open } =
            held.settle(&set.answers, &self.group.queue(), &self.group.record(), fastrand::f64(), now);

        let mut is_matched = vec![false; set.answers.len()];
        let mut decisions = Vec::with_capacity(ranges.len());
        for RangeSettlement { lease, update, answers, effects, dead_letter } in ranges {
            answers.iter().for_each(|index| is_matched[*index] = true);
            let has_change = !update.transitions.is_empty();
            decisions.push(Decision {
                acks: answers.iter().map(|index| set.indexes[*index]).collect(),
                results: effects.into_iter().map(|effect| Acked::of(effect, leave_none_open)).collect(),
                change: has_change.then_some(Change { update: Update::Range(update), lease, dead_letter }),
            });
        }
        let unmatched = set.indexes.iter().zip(is_matched).filter(|(_, is_matched)| !is_matched);
        let acks: Vec<usize> = unmatched.map(|(index, _)| *index).collect();
        if !acks.is_empty() {
            decisions.push(Decision {
                results: vec![Acked::Refused(Refusal::NotInLease); acks.len()],
                acks,
                change: None,
            });
        }
        decisions
    }
}

/// For leases that another broker gave, or that there was no room to remember.
async fn read_leased_messages(session: &Session, mut unread: Vec<Unread<'_>>) -> Result<()> {
    let now = session.now();
    // Each span, with the index of its lease.
    let mut spans = Vec::new();
    let mut owners = Vec::new();
    for (index, one) in unread.iter().enumerate() {
        spans.extend(one.view.spans(now));
        owners.resize(spans.len(), index);
    }

    let mut deleted = spans.clone();
    let collect = |index: usize, segments: &[Segment]| {
        for segment in segments {
            deleted[index].to = deleted[index].to.min(segment.first);
            let messages = segment.offsets_in(spans[index]).map(|offset| OpenMessage::at(segment, offset));
            unread[owners[index]].messages.extend(messages);
        }
    };
    session.reader.read_all(&spans, collect).await?;

    // A purge leaves live leases alone, and the ids of their messages outlive it.
    let (deleted, owners): (Vec<Span>, Vec<usize>) =
        deleted.into_iter().zip(owners).filter(|(span, _)| !span.is_empty()).unzip();
    let collect =
        |index: usize, runs: &[IdRun]| unread[owners[index]].messages.extend(runs.iter().flat_map(deleted_messages));
    session.resent_ids.read_each(&deleted, collect).await?;

    for one in unread {
        one.finish(session);
    }
    Ok(())
}

fn deleted_messages(run: &IdRun) -> impl Iterator<Item = OpenMessage> {
    let created_at = run.created_at;
    run.with_offsets().map(move |(offset, id)| OpenMessage { offset, created_at, id: *id, bytes: 0, is_replay: false })
}

impl Unread<'_> {
    /// Remembers the messages too, which spares the lease's later acks the same read.
    fn finish(mut self, session: &Session) {
        self.messages.sort_by_key(|message| message.offset);
        let messages: Arc<[OpenMessage]> = self.messages.into();
        if let Some(remembered) = session.lease_cache.remember(self.view.lease, &messages) {
            let partition = self.view.ranges[0].key.cursor.partition;
            let ranges: Vec<RangeId> = self.view.ranges.iter().map(|range| range.key.id).collect();
            self.group
                .change(session.now(), |state| state.ranges_mut().remember_leased(partition, remembered, &ranges));
        }
        self.view.messages = Some(messages);
    }
}
