use freshq_protocol::limits;
use freshq_store::Page;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Result;
use crate::views::page_size;

/// A page of partitions, in the order of their names.
#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct PartitionPage {
    /// The `next` of the page before.
    after: Option<String>,
    /// 10000 by default.
    limit: Option<u32>,
    /// For depth only.
    pub(super) group: Option<String>,
}

impl PartitionPage {
    pub(super) fn page(&self) -> Result<Page<'_>> {
        Ok(Page {
            after: self.after.as_deref().unwrap_or_default(),
            limit: page_size(self.limit, limits::BATCH as u32)?,
        })
    }
}

/// The row whose name the next page begins after, if this page is full.
pub(super) fn last_of_full_page<'a, T>(rows: &'a [T], page: Page<'_>) -> Option<&'a T> {
    rows.get(page.limit as usize - 1)
}
