//! Acks outside a transaction: each decision is written by itself.

use futures_util::future::join_all;
use uuid::Uuid;

use super::dead_letters::copy_dead_letters;
use super::decide::decide;
use super::decision::{Decision, Update};
use super::locate::Sender;
use super::set::{Ack, Acked, gather};
use crate::commit::Outcome;
use crate::error::Result;
use crate::model::{Commit, NewDeadLetter};
use crate::read::REPLY_BYTES;
use crate::retry::Retries;
use crate::session::Session;

pub(crate) async fn ack(session: &Session, tenant: Uuid, acks: &[Ack<'_>]) -> Result<Vec<Acked>> {
    let mut request = Request {
        session,
        acks,
        pending: Vec::from_iter(0..acks.len()),
        results: vec![Acked::AlreadyCompleted; acks.len()],
        has_committed: false,
    };
    let outcome = request.settle_all(&Sender::new(tenant, &[])).await;
    outcome.map_err(|error| error.after_commit(request.has_committed))?;
    Ok(request.results)
}

struct Request<'a> {
    session: &'a Session,
    acks: &'a [Ack<'a>],
    /// The indexes of the acks that are still to be decided.
    pending: Vec<usize>,
    results: Vec<Acked>,
    has_committed: bool,
}

impl Request<'_> {
    async fn settle_all(&mut self, sender: &Sender) -> Result<()> {
        let mut retries = Retries::default();
        loop {
            let sets = gather(self.acks, &std::mem::take(&mut self.pending));
            let mut plain = Vec::new();
            let mut with_dead_letters = Pages::default();
            for decision in decide(self.session, sender, self.acks, &sets).await? {
                match (&decision.change, decision.dead_letter_bytes()) {
                    (None, _) => self.finish(&decision),
                    (Some(_), None) => plain.push(decision),
                    (Some(_), Some(bytes)) => with_dead_letters.page_for(bytes).push(decision),
                }
            }
            self.write_plain(plain).await?;
            for page in with_dead_letters.pages {
                Box::pin(self.write_with_dead_letters(page)).await?;
            }
            if self.pending.is_empty() {
                return Ok(());
            }
            self.pending.sort_unstable();
            retries.next().await?;
        }
    }

    async fn write_plain(&mut self, decisions: Vec<Decision>) -> Result<()> {
        let mut commit = Commit::default();
        for change in decisions.iter().filter_map(|decision| decision.change.as_ref()) {
            change.add_to(&mut commit);
        }
        let outcomes = self.session.committer.commit(commit).await?;
        let mut cursors = outcomes.cursor_updates.iter().map(Outcome::is_applied);
        let mut ranges = outcomes.range_updates.iter().map(Outcome::is_applied);
        for decision in decisions {
            let is_applied = decision.change.as_ref().and_then(|change| match change.update {
                Update::Cursor(_) => cursors.next(),
                Update::Range(_) => ranges.next(),
            });
            if is_applied == Some(true) {
                self.finish(&decision);
            } else {
                self.pending.extend(decision.acks);
            }
        }
        Ok(())
    }

    /// Each decision has a commit of its own, since a dead letter and its update must be written together.
    async fn write_with_dead_letters(&mut self, mut decisions: Vec<Decision>) -> Result<()> {
        let copies = copy_dead_letters(self.session, self.acks, &mut decisions).await?;
        let commit = |(decision, letter): (&Decision, &Option<NewDeadLetter>)| {
            let mut commit = Commit { dead_letters: Vec::from_iter(letter.clone()), ..Commit::whole() };
            if let Some(change) = &decision.change {
                change.add_to(&mut commit);
            }
            self.session.committer.commit(commit)
        };
        let commits: Vec<_> = decisions.iter().zip(&copies.letters).map(commit).collect();
        let outcomes = join_all(commits).await;

        let mut to_reread = Vec::new();
        let mut failure = None;
        for (decision, outcome) in decisions.into_iter().zip(outcomes) {
            match outcome {
                Ok(_) => self.finish(&decision),
                Err(error) if error.is_contention() => {
                    to_reread.extend(decision.change.map(|change| change.row()));
                    self.pending.extend(decision.acks);
                }
                // An outage goes first, since it may have left an outcome unknown.
                Err(error) if failure.is_none() || error.is_outage() => failure = Some(error),
                Err(_) => {}
            }
        }
        match failure {
            Some(error) => Err(error),
            None => self.session.positions.refresh(to_reread).await,
        }
    }

    fn finish(&mut self, decision: &Decision) {
        self.has_committed |= decision.change.is_some();
        decision.scatter(&mut self.results);
        decision.note_failures(self.session, self.acks);
    }
}

/// Decisions that make dead letters, split so that only a reply's worth of those is in memory at a time.
#[derive(Default)]
struct Pages {
    pages: Vec<Vec<Decision>>,
    last_page_bytes: usize,
}

impl Pages {
    fn page_for(&mut self, bytes: usize) -> &mut Vec<Decision> {
        if self.pages.is_empty() || self.last_page_bytes + bytes > REPLY_BYTES {
            self.pages.push(Vec::new());
            self.last_page_bytes = 0;
        }
        self.last_page_bytes += bytes;
        self.pages.last_mut().expect("there is a page by now")
    }
}
