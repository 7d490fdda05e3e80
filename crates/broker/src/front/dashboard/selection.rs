use serde::Deserialize;

/// Rows on one page of a table.
pub(super) const PAGE: usize = 25;

/// What a view is narrowed to.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Selection {
    pub(super) queue: String,
    pub(super) group: String,
    pub(super) search: String,
    pub(super) status: String,
    pub(super) page: u16,
    /// How far back the charts go, in seconds.
    pub(super) span: Option<u32>,
}
