//! Pieces that several views share.

use freshq_protocol::State;
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::selection::{PAGE, Selection};

/// Longer payloads and errors are cut; the API has them whole.
const EXCERPT_BYTES: usize = 2000;

pub(super) fn link(view: &str, selection: &Selection) -> String {
    let Selection { queue, group, search, status, page, span } = selection;
    let page = if *page > 0 { page.to_string() } else { String::new() };
    let span = span.map(|s| s.to_string()).unwrap_or_default();
    let pairs =
        [("queue", queue), ("group", group), ("search", search), ("status", status), ("page", &page), ("span", &span)];
    let mut query = form_urlencoded::Serializer::new(String::new());
    format!("#/{view}?{}", query.extend_pairs(pairs.into_iter().filter(|(_, value)| !value.is_empty())).finish())
}

pub(super) fn link_to(view: &str, queue: &str, group: &str) -> String {
    link(view, &Selection { queue: queue.to_owned(), group: group.to_owned(), ..Selection::default() })
}

pub(super) fn api(segments: &[&str]) -> String {
    segments.iter().fold("api/v1".to_owned(), |path, segment| match *segment {
        "consumer-groups" => format!("{path}/{segment}"),
        _ => format!("{path}/{}", utf8_percent_encode(segment, NON_ALPHANUMERIC)),
    })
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

pub(super) fn pager(view: &str, selection: &Selection, has_more: bool) -> Markup {
    let to = |page| link(view, &Selection { page, ..selection.clone() });
    html! {
        @if selection.page > 0 || has_more {
            nav.pager aria-label="Pages" {
                @if selection.page > 0 { a href=(to(selection.page - 1)) { "← Previous" } }
                span { "Page " (u32::from(selection.page) + 1) }
                @if has_more { a href=(to(selection.page.saturating_add(1))) { "Next →" } }
            }
        }
    }
}

/// The selected page of `rows`, and whether there is another.
pub(super) fn page_of<T>(rows: impl IntoIterator<Item = T>, selection: &Selection) -> (Vec<T>, bool) {
    let mut rows = rows.into_iter().skip(usize::from(selection.page) * PAGE);
    (rows.by_ref().take(PAGE).collect(), rows.next().is_some())
}

/// Headings that start with `#` stand over numbers.
pub(super) fn table(headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll tabindex="0" {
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
    html! { div.tile { dt { (label) } dd { (value) } } }
}

pub(super) fn excerpt(text: &str) -> Markup {
    let shown = &text[..text.floor_char_boundary(EXCERPT_BYTES)];
    html! { pre { (shown) @if shown.len() < text.len() { "… (" (bytes(text.len() as u64)) " in all)" } } }
}

pub(super) fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub(super) fn rate(per_second: f64) -> String {
    if per_second < 10.0 { format!("{per_second:.1}/s") } else { count(per_second.round() as u64) + "/s" }
}

pub(super) fn bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

pub(super) fn duration(seconds: f64) -> String {
    let (amount, unit) = match seconds {
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        ..172_800.0 => (seconds / 3600.0, "h"),
        _ => (seconds / 86_400.0, "days"),
    };
    format!("{} {unit}", (amount * 10.0).round() / 10.0)
}
