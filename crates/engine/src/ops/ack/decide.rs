//! Works out what each set of acks comes to. However many sets there are, it takes a few statements at most.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::decision::Decision;
use super::locate::{Located, Sender, locate};
use super::resends::{Judged, forgive_resends};
use super::set::{Ack, AckSet};
use super::{ordered, unordered};
use crate::error::Result;
use crate::retry::Retries;
use crate::session::Session;

/// A look at the journal covers every queue, so it can be slow for reasons that have nothing to do with an ack.
const WAIT_FOR_JOURNAL: Duration = Duration::from_millis(50);

/// The decisions on the acks of one set.
type OfSet = Vec<Decision>;

/// A refusal that rests on memory alone may be out of date. So the journal is read if that can help, and then the
/// cursors of the sets that are still refused. After each read, the sets are decided again.
pub(crate) async fn decide(
    session: &Session,
    sender: &Sender,
    acks: &[Ack<'_>],
    sets: &[AckSet<'_>],
) -> Result<Vec<Decision>> {
    let sets = Vec::from_iter(sets);
    let mut located = locate(session, sender, &sets).await?;
    let mut decisions = decide_from_memory(session, sender, &located).await?;

    let doubted = refused_indexes(&decisions);
    let may_lack_a_group = doubted.iter().any(|index| located[*index].may_lack_its_group(session));
    if !doubted.is_empty() && Box::pin(follow_journal(session, may_lack_a_group)).await? {
        located = locate(session, sender, &sets).await?;
        decisions = decide_from_memory(session, sender, &located).await?;
    }

    let still_doubted = refused_indexes(&decisions);
    if !still_doubted.is_empty() {
        let doubted_sets: Vec<&AckSet<'_>> = still_doubted.iter().map(|index| sets[*index]).collect();
        let again = Box::pin(decide_afresh(session, sender, acks, &doubted_sets)).await?;
        for (index, of_set) in still_doubted.into_iter().zip(again) {
            decisions[index] = of_set;
        }
    }
    Ok(decisions.into_iter().flatten().collect())
}

fn refused_indexes(decisions: &[OfSet]) -> Vec<usize> {
    (0..decisions.len()).filter(|index| decisions[*index].iter().any(Decision::refuses_any)).collect()
}

/// Returns whether the journal was read. Only it tells of a new group, so a set that may lack its group must wait.
///
/// Beside other brokers, most refusals are of a lease that one of them has just given. The next look at the journal
/// tells of that cursor in any case, so a short wait for it saves a read. The ack does not depend on that look.
async fn follow_journal(session: &Session, may_lack_a_group: bool) -> Result<bool> {
    if may_lack_a_group {
        session.sync().await?;
        return Ok(true);
    }
    let resources = &session.context.resources;
    let look = async {
        match resources.signals.is_busy(Instant::now()) {
            true => session.follower.sync_in_turn().await,
            false => session.sync().await,
        }
    };
    Ok(resources.peers() > 0 && matches!(timeout(WAIT_FOR_JOURNAL, look).await, Ok(Ok(()))))
}

async fn decide_afresh(
    session: &Session,
    sender: &Sender,
    acks: &[Ack<'_>],
    sets: &[&AckSet<'_>],
) -> Result<Vec<OfSet>> {
    let located = locate_and_read(session, sender, sets).await?;
    let mut decisions = decide_from_memory(session, sender, &located).await?;
    let mut judged = Vec::new();
    for (one, of_set) in located.iter().zip(&mut decisions) {
        if let (Some(group), Some(open)) = (&one.group, one.open_span()) {
            judged.extend(of_set.iter_mut().map(|decision| Judged { group, open, decision }));
        }
    }
    forgive_resends(session, acks, judged).await?;
    Ok(decisions)
}

/// The groups that it gives know all that was committed on the sets' partitions before the call.
async fn locate_and_read<'a>(session: &Session, sender: &Sender, sets: &[&'a AckSet<'a>]) -> Result<Vec<Located<'a>>> {
    let mut retries = Retries::default();
    loop {
        let mut located = locate(session, sender, sets).await?;
        if located.iter().any(Located::is_unordered) {
            // Only the journal and a group's scan can tell which ranges a lease has.
            session.sync().await?;
            located = locate(session, sender, sets).await?;
            let unordered = located.iter().filter(|one| one.is_unordered());
            session.wait_for_scans(&Vec::from_iter(unordered.filter_map(|one| one.group.clone()))).await?;
        }
        session.positions.refresh(located.iter().filter_map(Located::key).map(Into::into).collect()).await?;
        // A group that was replaced meanwhile may have missed the end of its scan, or the refresh.
        if !located.iter().flat_map(|one| &one.group).any(|group| group.is_closed()) {
            return Ok(located);
        }
        retries.next().await?;
    }
}

async fn decide_from_memory(session: &Session, sender: &Sender, located: &[Located<'_>]) -> Result<Vec<OfSet>> {
    let are_unordered: Vec<bool> = located.iter().map(Located::is_unordered).collect();
    let of_kind = |wanted: bool| -> Vec<&Located<'_>> {
        located
            .iter()
            .zip(&are_unordered)
            .filter(|(_, is_unordered)| **is_unordered == wanted)
            .map(|(one, _)| one)
            .collect()
    };
    let mut ordered = ordered::decide(session, sender, &of_kind(false)).await?.into_iter();
    let mut unordered = unordered::decide(session, sender, &of_kind(true)).await?.into_iter();
    let next = |is_unordered: &bool| match is_unordered {
        true => unordered.next().unwrap_or_default(),
        false => Vec::from_iter(ordered.next()),
    };
    Ok(are_unordered.iter().map(next).collect())
}
