//! Acks outside a transaction: each set is settled by itself.

use futures_util::future::join_all;
use uuid::Uuid;

use super::dead_letters::copy_dead_letters;
use super::decide::{Decision, decide};
use super::locate::Sender;
use super::set::{Ack, AckSet, Acked, gather};
use crate::error::Result;
use crate::model::{Commit, NewDeadLetter};
use crate::read::REPLY_BYTES;
use crate::retry::Retries;
use crate::session::Session;

pub(crate) async fn ack(session: &Session, tenant: Uuid, acks: &[Ack<'_>]) -> Result<Vec<Acked>> {
    let mut request = Request {
        session,
        acks,
        pending: gather(acks),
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
    pending: Vec<AckSet<'a>>,
    results: Vec<Acked>,
    has_committed: bool,
}

/// Sets, each with its decision.
#[derive(Default)]
struct Decided<'a> {
    sets: Vec<AckSet<'a>>,
    decisions: Vec<Decision>,
}

impl<'a> Decided<'a> {
    fn push(&mut self, set: AckSet<'a>, decision: Decision) {
        self.sets.push(set);
        self.decisions.push(decision);
    }
}

impl<'a> Request<'a> {
    async fn settle_all(&mut self, sender: &Sender) -> Result<()> {
        let mut retries = Retries::default();
        loop {
            let sets = std::mem::take(&mut self.pending);
            let decisions = decide(self.session, sender, &sets).await?;
            let mut plain = Decided::default();
            let mut with_dead_letters = Pages::default();
            for (set, decision) in sets.into_iter().zip(decisions) {
                match (&decision.change, decision.dead_letter_bytes()) {
                    (None, _) => self.finish(&set, &decision),
                    (Some(_), None) => plain.push(set, decision),
                    (Some(_), Some(bytes)) => with_dead_letters.page_for(bytes).push(set, decision),
                }
            }
            self.write_plain(plain).await?;
            for page in with_dead_letters.pages {
                Box::pin(self.write_with_dead_letters(page)).await?;
            }
            if self.pending.is_empty() {
                return Ok(());
            }
            retries.next().await?;
        }
    }

    async fn write_plain(&mut self, Decided { sets, decisions }: Decided<'a>) -> Result<()> {
        let changes = decisions.iter().filter_map(|decision| decision.change.as_ref());
        let updates = changes.map(|change| change.update.clone()).collect();
        let outcomes = self.session.committer.update_cursors(updates).await?;
        for ((set, decision), outcome) in sets.into_iter().zip(decisions).zip(outcomes) {
            if outcome.is_applied() {
                self.finish(&set, &decision);
            } else {
                self.pending.push(set);
            }
        }
        Ok(())
    }

    /// Each set has a commit of its own, since a dead letter and its cursor must be written together.
    async fn write_with_dead_letters(&mut self, Decided { sets, mut decisions }: Decided<'a>) -> Result<()> {
        let copies = copy_dead_letters(self.session, self.acks, &sets, &mut decisions).await?;
        let commit = |(decision, letter): (&Decision, &Option<NewDeadLetter>)| {
            self.session.committer.commit(Commit {
                cursor_updates: Vec::from_iter(decision.change.as_ref().map(|change| change.update.clone())),
                dead_letters: Vec::from_iter(letter.clone()),
                ..Commit::whole()
            })
        };
        let commits: Vec<_> = decisions.iter().zip(&copies.letters).map(commit).collect();
        let outcomes = join_all(commits).await;

        let mut to_reread = Vec::new();
        let mut failure = None;
        for ((set, decision), outcome) in sets.into_iter().zip(decisions).zip(outcomes) {
            match outcome {
                Ok(_) => self.finish(&set, &decision),
                Err(error) if error.is_contention() => {
                    to_reread.extend(decision.change.map(|change| change.update.key));
                    self.pending.push(set);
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

    fn finish(&mut self, set: &AckSet<'_>, decision: &Decision) {
        self.has_committed |= decision.change.is_some();
        set.scatter(&decision.results, &mut self.results);
    }
}

/// Sets that make dead letters, split so that only a reply's worth of those is in memory at a time.
#[derive(Default)]
struct Pages<'a> {
    pages: Vec<Decided<'a>>,
    last_page_bytes: usize,
}

impl<'a> Pages<'a> {
    fn page_for(&mut self, bytes: usize) -> &mut Decided<'a> {
        if self.pages.is_empty() || self.last_page_bytes + bytes > REPLY_BYTES {
            self.pages.push(Decided::default());
            self.last_page_bytes = 0;
        }
        self.last_page_bytes += bytes;
        self.pages.last_mut().expect("there is a page by now")
    }
}
