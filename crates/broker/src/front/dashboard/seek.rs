//! Moving a group. The broker is asked first what that would do, and the user confirms just that.

use freshq_engine::GroupName;
use freshq_freshness::words::{counted, the_group};
use freshq_protocol::Time;
use freshq_store::SeekEffect;
use maud::{Markup, html};

use super::forms::{Action, api, field, hidden};
use super::selection::Selection;
use crate::error::{Error, Result};
use crate::front::http::Call;
use crate::views::groups;

pub(super) fn forms(queue: &str, group: &str) -> Markup {
    let names = hidden(&[("queue", queue), ("group", group)]);
    html! {
        form novalidate data-key="seek" data-ask="seek-question" {
            (names)
            (field("To a time, in UTC", html! { input.time name="time" placeholder="2026-01-31T12:00:00Z" required; }))
            button.danger { "Seek" }
        }
        form data-key="skip" data-ask="seek-question" { (names) button.danger { "Skip to the end" } }
    }
}

/// A form that holds the question. Without a time it is about the end, which is fixed here: what comes while the user
/// thinks is not skipped.
pub(super) async fn question(call: &Call, Selection { queue, group, time, .. }: &Selection) -> Result<Markup> {
    let standing = groups::existing(&call.services, GroupName { tenant: call.tenant(), queue, group }).await?;
    let now = call.services.engine.last_session().now();
    let to = match time.as_str() {
        "" => now,
        typed => {
            typed.parse::<Time>().map_err(|_| Error::invalid("time", "must be like 2026-01-31T12:00:00Z"))?.min(now)
        }
    };
    let SeekEffect { skipped, repeated } = call.services.store.listings().seek_effect(standing.record.id, to).await?;
    let question = format!(
        "Move {} to {to} (UTC)? As it stands now, that skips {} and repeats {}.",
        the_group(group),
        counted(skipped, "message"),
        counted(repeated, "message"),
    );
    let seek = Action {
        name: "seek",
        path: &api("consumer-groups/{}/queues/{}/seek", &[group, queue]),
        question: Some(&question),
        done: "The group has moved.",
        ..Action::default()
    };
    Ok(seek.form(html! {
        (hidden(&[("timestamp", &format!("{to:.6}"))]))
        input type="checkbox" name="mustExist" checked;
    }))
}
