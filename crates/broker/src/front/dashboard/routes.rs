use hyper::StatusCode;
use hyper::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HeaderValue, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};

use super::{capacity, dead_letters, group, later, messages, overview, queues, seek};
use crate::error::{Error, Result};
use crate::front::http::{Call, Reply, Route, content};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

pub(crate) fn routes() -> Vec<Route> {
    vec![
        Route::new("GET /", "The dashboard", page).open().not_json(),
        Route::new("GET /dashboard/assets/{file}", "The dashboard's scripts and styles", asset).open().not_json(),
        Route::new("GET /dashboard/views/{view}", "A part of the dashboard", view).listing().not_json(),
    ]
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

async fn page(_: Call) -> Result<Reply> {
    reply(HTML, include_str!("assets/index.html"))
}

async fn asset(call: Call) -> Result<Reply> {
    match call.param("file") {
        "app.js" => reply(SCRIPT, include_str!("assets/app.js")),
        "broker.js" => reply(SCRIPT, include_str!("assets/broker.js")),
        "forms.js" => reply(SCRIPT, include_str!("assets/forms.js")),
        "page.js" => reply(SCRIPT, include_str!("assets/page.js")),
        "patch.js" => reply(SCRIPT, include_str!("assets/patch.js")),
        "staleness.js" => reply(SCRIPT, include_str!("assets/staleness.js")),
        "style.css" => reply("text/css; charset=utf-8", include_str!("assets/style.css")),
        "icon.svg" => reply("image/svg+xml", include_str!("assets/icon.svg")),
        _ => Err(Error::NotFound("there is no such file".to_owned())),
    }
}

async fn view(call: Call) -> Result<Reply> {
    let selection = &call.query()?;
    let markup = match call.param("view") {
        "promises" => overview::overview(&call, selection).await,
        "group" => group::group(&call, selection).await,
        "seek-question" => seek::question(&call, selection).await,
        "queues" => queues::list(&call, selection).await,
        "queue" => queues::queue(&call, selection).await,
        "messages" => messages::messages(&call, selection).await,
        "message" => messages::message(&call, selection).await,
        "dead-letters" => dead_letters::dead_letters(&call, selection).await,
        "timers" => later::timers(&call, selection).await,
        "schedules" => later::schedules(&call, selection).await,
        "capacity" => capacity::capacity(&call).await,
        _ => Err(Error::NotFound("there is no such page".to_owned())),
    };
    reply(HTML, markup?.into_string())
}
