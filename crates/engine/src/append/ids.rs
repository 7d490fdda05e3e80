//! Reads the ids of stored messages, in statements that requests share.

use std::sync::Arc;

use crate::batch::{Batcher, Job, Limits, ROW_WEIGHT, Work};
use crate::context::Context;
use crate::error::Result;
use crate::model::{IdHash, Span};
use crate::storage::{IdRun, Priority};

/// A request has about this much of ids in memory at a time.
const PAGE_WEIGHT: usize = 1 << 20;

pub(crate) struct IdReader(Batcher<ReadIds>);

impl IdReader {
    pub(crate) fn new(context: &Arc<Context>, priority: Priority) -> Self {
        Self(Batcher::new(context, Limits::SHARED, ReadIds { context: context.clone(), priority }))
    }

    /// Gives `visit` the index of each span and its ids. No span may be long.
    pub(crate) async fn read_each(&self, spans: &[Span], mut visit: impl FnMut(usize, &[IdRun])) -> Result<()> {
        let mut first = 0;
        while first < spans.len() {
            let page = next_page(&spans[first..]);
            let count = page.0.len();
            for (index, runs) in self.0.submit(page).await?.iter().enumerate() {
                visit(first + index, runs);
            }
            first += count;
        }
        Ok(())
    }
}

fn next_page(spans: &[Span]) -> Spans {
    let mut page = Vec::new();
    let mut page_weight = 0;
    for span in spans {
        if page_weight >= PAGE_WEIGHT {
            break;
        }
        page_weight += weight(span);
        page.push(*span);
    }
    Spans(page)
}

fn weight(span: &Span) -> usize {
    ROW_WEIGHT + span.len() * size_of::<IdHash>()
}

struct Spans(Vec<Span>);

impl Job for Spans {
    fn weight(&self) -> usize {
        self.0.iter().map(weight).sum()
    }
}

struct ReadIds {
    context: Arc<Context>,
    priority: Priority,
}

impl Work for ReadIds {
    type Job = Spans;
    type Reply = Vec<Vec<IdRun>>;

    async fn run(&self, jobs: &[Spans]) -> Result<Vec<Self::Reply>> {
        let spans: Vec<Span> = jobs.iter().flat_map(|job| job.0.iter().copied()).collect();
        let mut read = self.context.storage().read_ids(self.context.epoch, &spans, self.priority).await?.into_iter();
        Ok(jobs.iter().map(|job| read.by_ref().take(job.0.len()).collect()).collect())
    }
}
