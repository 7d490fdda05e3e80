//! Pieces that several views share.

use freshq_freshness::words::with_commas;
use freshq_protocol::{State, Time};
use maud::{Markup, html};

use super::selection::{PAGE, Selection};

/// Longer payloads and errors are cut in a list. A message's own page has them whole.
const EXCERPT_BYTES: usize = 500;

pub(super) fn link_to(view: &str, queue: &str, group: &str) -> String {
    Selection::of(queue, group).link(view)
}

pub(super) fn link_to_message(queue: &str, partition: &str, id: &str) -> String {
    Selection { partition: partition.to_owned(), id: id.to_owned(), ..Selection::of(queue, "") }.link("message")
}

/// Told by a sign and a word as well as by colour.
pub(super) fn badge(state: State) -> Markup {
    let (sign, word) = match state {
        State::Kept => ("✓", "kept"),
        State::AtRisk => ("▲", "at risk"),
        State::Broken => ("✕", "broken"),
        State::Stalled => ("■", "stalled"),
    };
    html! { span class={ "badge " (state) } { span aria-hidden="true" { (sign) " " } (word) } }
}

pub(super) fn paused_badge(is_paused: bool) -> Markup {
    html! { @if is_paused { " " span.badge.paused { span aria-hidden="true" { "‖ " } "paused" } } }
}

/// Marks a view that is not refreshed by itself, so that no row moves while it is read.
pub(super) fn as_of(now: Time) -> Markup {
    html! { p #as-of .quiet { "As of " (format!("{now:.0}")) ". Times are in UTC. " button type="button" data-refresh { "Refresh" } } }
}

/// `next` is the key that the next page begins after.
pub(super) fn pager(view: &str, selection: &Selection, next: Option<String>) -> Markup {
    let to = |after| Selection { after, ..selection.clone() }.link(view);
    html! {
        nav #pager aria-label="Pages" {
            @if !selection.after.is_empty() { a #first-page href=(to(String::new())) { "← First" } }
            @if let Some(next) = next { a #next-page href=(to(next)) { "Next →" } }
        }
    }
}

pub(super) struct Page<T> {
    pub(super) rows: Vec<T>,
    pub(super) next: Option<String>,
}

impl<T> Page<T> {
    /// The first of these rows.
    pub(super) fn first(mut rows: impl Iterator<Item = T>, key: impl Fn(&T) -> String) -> Self {
        let shown: Vec<T> = rows.by_ref().take(PAGE).collect();
        Self { next: rows.next().and(shown.last()).map(key), rows: shown }
    }

    /// The selected page of these rows, in the order of their keys.
    pub(super) fn sorted(mut rows: Vec<T>, selection: &Selection, key: impl Fn(&T) -> String) -> Self {
        rows.sort_by_cached_key(&key);
        Self::first(rows.into_iter().skip_while(|row| key(row) <= selection.after), &key)
    }
}

/// Headings that start with `#` stand over numbers. A row that may move needs a `data-key`, which the page knows it by.
pub(super) fn table(headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll data-key="table" tabindex="0" {
            table {
                thead { tr { @for heading in headings {
                    th scope="col" .number[heading.starts_with('#')] { (heading.trim_start_matches('#')) }
                } } }
                tbody { (rows) }
            }
        }
    }
}

pub(super) fn tile(label: &str, value: impl std::fmt::Display) -> Markup {
    html! { div.tile data-key=(label) { dt { (label) } dd { (value) } } }
}

pub(super) fn excerpt(text: &str) -> Markup {
    let shown = &text[..text.floor_char_boundary(EXCERPT_BYTES)];
    html! { pre { (shown) @if shown.len() < text.len() { "… (" (bytes(text.len() as u64)) " in all)" } } }
}

pub(super) fn rate(per_second: f64) -> String {
    if per_second < 10.0 { format!("{per_second:.1}/s") } else { with_commas(per_second.round() as u64) + "/s" }
}

pub(super) fn bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}
