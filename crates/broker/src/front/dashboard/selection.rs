use serde::{Deserialize, Serialize};

/// Rows on one page of a table.
pub(super) const PAGE: usize = 25;

/// What a view is narrowed to.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Selection {
    pub(super) queue: String,
    pub(super) group: String,
    pub(super) partition: String,
    /// A message's transaction id.
    pub(super) id: String,
    pub(super) search: String,
    pub(super) status: String,
    pub(super) sort: String,
    pub(super) time: String,
    /// The key of the row that the page begins after. Unlike a page's number, it holds while rows come and go.
    pub(super) after: String,
    /// How far back the charts go, in seconds.
    pub(super) span: Option<u32>,
}

impl Selection {
    pub(super) fn of(queue: &str, group: &str) -> Self {
        Self { queue: queue.to_owned(), group: group.to_owned(), ..Self::default() }
    }

    /// The address of a view with this selection.
    pub(super) fn link(&self, view: &str) -> String {
        let all = serde_urlencoded::to_string(self).expect("each field is a text or a number");
        let given: Vec<&str> = all.split('&').filter(|pair| !pair.ends_with('=')).collect();
        format!("#/{view}?{}", given.join("&"))
    }
}
