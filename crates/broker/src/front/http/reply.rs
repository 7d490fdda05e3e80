use bytes::Bytes;
use freshq_engine::Room;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{Response, StatusCode};
use serde::Serialize;
use serde_json::json;

use crate::error::{Error, Result};

/// A reply of up to this size goes straight into the socket's buffer, so it needs no room of its own.
pub(super) const UNCOUNTED_BYTES: usize = 32 << 10;

pub(crate) type Reply = Response<Bytes>;

pub(crate) fn content(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(body.into());
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}

pub(crate) fn json_reply(status: StatusCode, value: &impl Serialize) -> Reply {
    content(status, "application/json", serde_json::to_vec(value).expect("replies have string keys"))
}

pub(crate) fn ok(value: impl Serialize) -> Result<Reply> {
    Ok(json_reply(StatusCode::OK, &value))
}

pub(crate) fn failure(status: StatusCode, code: &str, error: &str) -> Reply {
    json_reply(status, &json!({"success": false, "error": error, "code": code}))
}

pub(super) fn refusal(error: &Error) -> Reply {
    let (status, code) = match error {
        Error::Invalid(_) => (StatusCode::BAD_REQUEST, "bad_request"),
        Error::Unauthenticated(_) => (StatusCode::UNAUTHORIZED, "unauthenticated"),
        Error::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
        Error::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
        Error::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
        Error::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
        Error::Throttled { .. } => (StatusCode::TOO_MANY_REQUESTS, "rate_limited"),
        Error::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        Error::Damaged(_) => (StatusCode::INTERNAL_SERVER_ERROR, "damaged"),
    };
    let mut reply = failure(status, code, &error.to_string());
    let (name, value) = match error {
        Error::Throttled { retry_after, .. } => (RETRY_AFTER, (retry_after.as_secs_f64().ceil() as u64).max(1).into()),
        Error::Unavailable(_) => (RETRY_AFTER, 1.into()),
        Error::Unauthenticated(_) => (WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
        _ => return reply,
    };
    reply.headers_mut().insert(name, value);
    reply
}

/// Keeps `room` until the reply has been sent, so that clients which read slowly cannot pile replies up.
pub(crate) fn holding(reply: Reply, room: Option<Room>) -> Reply {
    struct HeldBytes {
        bytes: Bytes,
        _room: Room,
    }
    impl AsRef<[u8]> for HeldBytes {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    let Some(mut room) = room.filter(|_| reply.body().len() > UNCOUNTED_BYTES) else { return reply };
    room.shrink_to(reply.body().len());
    reply.map(|bytes| Bytes::from_owner(HeldBytes { bytes, _room: room }))
}

pub(super) fn for_hyper(reply: Reply) -> Response<Full<Bytes>> {
    reply.map(Full::new)
}
