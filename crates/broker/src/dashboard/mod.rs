//! The dashboard. The broker renders every view as escaped HTML; the script only fetches views and
//! sends forms to the public API.

mod capacity;
mod chart;
mod groups;
mod messages;
mod parts;
mod queues;

use hyper::StatusCode;
use hyper::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HeaderValue, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::http::{Call, Reply, content};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const HTML: &str = "text/html; charset=utf-8";
/// Rows on one page of a table.
const PAGE: usize = 25;

/// What a view is narrowed to.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Selection {
    queue: String,
    group: String,
    search: String,
    status: String,
    page: u16,
    /// How far back the charts go, in seconds.
    span: Option<u32>,
}

fn reply(kind: &'static str, body: impl Into<bytes::Bytes>) -> Result<Reply> {
    let mut reply = content(StatusCode::OK, kind, body);
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Ok(reply)
}

pub(crate) async fn page(_: Call) -> Result<Reply> {
    reply(HTML, include_str!("assets/index.html"))
}

pub(crate) async fn asset(call: Call) -> Result<Reply> {
    match call.param("file") {
        "app.js" => reply("text/javascript; charset=utf-8", include_str!("assets/app.js")),
        "style.css" => reply("text/css; charset=utf-8", include_str!("assets/style.css")),
        "icon.svg" => reply("image/svg+xml", include_str!("assets/icon.svg")),
        _ => Err(Error::NotFound("there is no such file".to_owned())),
    }
}

pub(crate) async fn view(call: Call) -> Result<Reply> {
    let selection = &call.query()?;
    let markup = match call.param("view") {
        "promises" => groups::overview(&call, selection).await,
        "group" => groups::group(&call, selection).await,
        "queues" => queues::list(&call, selection).await,
        "queue" => queues::queue(&call, selection).await,
        "messages" => messages::messages(&call, selection).await,
        "dead-letters" => messages::dead_letters(&call, selection).await,
        "capacity" => capacity::capacity(&call).await,
        _ => Err(Error::NotFound("there is no such page".to_owned())),
    };
    reply(HTML, markup?.into_string())
}
