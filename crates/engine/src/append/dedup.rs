//! Finds which of a request's ids are stored already.
//!
//! A head's window answers for the ids that it holds, except that a match must be confirmed. The ids that it lacks,
//! because another broker appended them or the cache is full, are read and compared, and kept if there is room.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures_util::stream::{self, StreamExt};

use super::checked::{Checked, note_matches};
use super::head::Head;
use super::head_cache::HeadCache;
use super::ids::IdReader;
use super::search::{SearchFor, Searches};
use crate::context::Context;
use crate::error::Result;
use crate::model::{Frames, IdHash, IdMap, Span};
use crate::storage::{IdRun, Priority};

/// Up to this many unknown ids are read in statements that all partitions share. More need a search.
const MOST_SHARED_IDS: usize = 2000;
/// One request searches no more partitions than this at a time, so that other requests get their turns.
const SEARCHES_AT_ONCE: usize = 4;

/// The ids of one request for one partition.
pub(crate) struct Incoming {
    pub(crate) head: Arc<Head>,
    pub(crate) frames: Arc<Frames>,
}

pub(crate) struct Deduplicator {
    context: Arc<Context>,
    cache: Arc<HeadCache>,
    ids: IdReader,
    /// For the long spans that a tightly packed window suspects, so that they hold up no other push.
    many_ids: IdReader,
    searches: Searches,
}

/// Ids to read for the incoming part at `index`.
struct PendingRead {
    index: usize,
    span: Span,
}

/// A search to make for the incoming part at `index`.
struct PendingSearch {
    index: usize,
    wanted: SearchFor,
}

impl Deduplicator {
    pub(crate) fn new(context: &Arc<Context>, cache: &Arc<HeadCache>) -> Self {
        Self {
            context: context.clone(),
            cache: cache.clone(),
            ids: IdReader::new(context, Priority::Request),
            many_ids: IdReader::new(context, Priority::Background),
            searches: Searches::new(context, cache),
        }
    }

    pub(crate) async fn check(&self, incoming: &[Incoming]) -> Result<Vec<Checked>> {
        let mut all_checked = Vec::with_capacity(incoming.len());
        let mut reads = Vec::new();
        let mut long_reads = Vec::new();
        let mut searches = Vec::new();
        for (index, Incoming { head, frames }) in incoming.iter().enumerate() {
            if head.window_seconds == 0 {
                all_checked.push(Checked::without_looking(head));
                continue;
            }
            let lookup = head.look_up(frames.ids());
            let unknown = lookup.unknown;
            all_checked.push(Checked {
                head_version: lookup.version,
                stored: HashMap::default(),
                up_to: Some(unknown.to),
            });
            for span in lookup.suspects {
                if span.len() <= MOST_SHARED_IDS {
                    reads.push(PendingRead { index, span });
                } else {
                    self.context.stats().ids_read.add(span.len());
                    long_reads.extend(in_short_parts(span).map(|span| PendingRead { index, span }));
                }
            }
            if unknown.len() > MOST_SHARED_IDS {
                let wanted = SearchFor { head: head.clone(), ids: frames.ids().to_vec(), unknown };
                searches.push(PendingSearch { index, wanted });
            } else if !unknown.is_empty() {
                self.context.stats().ids_read.add(unknown.len());
                reads.push(PendingRead { index, span: unknown });
            }
        }
        if !searches.is_empty() {
            Box::pin(self.search_all(searches, &mut all_checked)).await?;
        }
        for (reader, reads) in [(&self.ids, reads), (&self.many_ids, long_reads)] {
            if !reads.is_empty() {
                Box::pin(self.compare(reader, incoming, &reads, &mut all_checked)).await?;
            }
        }
        Ok(all_checked)
    }

    async fn compare(
        &self,
        reader: &IdReader,
        incoming: &[Incoming],
        reads: &[PendingRead],
        checked: &mut [Checked],
    ) -> Result<()> {
        let spans: Vec<Span> = reads.iter().map(|read| read.span).collect();
        let mut wanted_ids = IdMap::<usize, HashSet<IdHash>>::default();
        let visit = |read_index: usize, runs: &[IdRun]| {
            let PendingRead { index, span } = reads[read_index];
            let Incoming { head, frames } = &incoming[index];
            let wanted = wanted_ids.entry(index).or_insert_with(|| frames.ids().iter().copied().collect());
            let now = self.context.now();
            note_matches(head, runs, wanted, &mut checked[index].stored, now);
            self.cache.remember(head, span, runs, now);
        };
        reader.read_each(&spans, visit).await
    }

    async fn search_all(&self, searches: Vec<PendingSearch>, checked: &mut [Checked]) -> Result<()> {
        let search = |PendingSearch { index, wanted }| async move { (index, self.searches.find(wanted).await) };
        let mut results = stream::iter(searches).map(search).buffer_unordered(SEARCHES_AT_ONCE);
        while let Some((index, result)) = results.next().await {
            checked[index] = result?;
        }
        Ok(())
    }
}

fn in_short_parts(span: Span) -> impl Iterator<Item = Span> {
    let starts = (0..span.len()).step_by(MOST_SHARED_IDS);
    starts.map(move |start| Span { from: span.from + start, ..span }.first(MOST_SHARED_IDS))
}
