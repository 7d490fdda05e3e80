//! Building replies. Those on a message's path are written by hand, since they are mostly copies.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{Response, StatusCode};
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use crate::error::{Error, Result};

pub(crate) type Reply = Response<Full<Bytes>>;

pub(crate) fn content(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}

pub(super) fn json_reply(status: StatusCode, value: &impl Serialize) -> Reply {
    content(status, "application/json", serde_json::to_vec(value).expect("replies have string keys"))
}

pub(super) fn ok(value: impl Serialize) -> Result<Reply> {
    Ok(json_reply(StatusCode::OK, &value))
}

pub(super) fn failure(status: StatusCode, code: &str, error: &str) -> Box<Reply> {
    Box::new(json_reply(status, &json!({"success": false, "error": error, "code": code})))
}

pub(super) fn refusal(error: Error) -> Box<Reply> {
    let (status, code) = match error {
        Error::Invalid(_) => (StatusCode::BAD_REQUEST, "bad_request"),
        Error::Unauthenticated(_) => (StatusCode::UNAUTHORIZED, "unauthenticated"),
        Error::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
        Error::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
        Error::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
        Error::Throttled { .. } => (StatusCode::TOO_MANY_REQUESTS, "rate_limited"),
        Error::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        Error::Damaged(_) => (StatusCode::INTERNAL_SERVER_ERROR, "damaged"),
    };
    let mut reply = failure(status, code, &error.to_string());
    let header = match error {
        Error::Throttled { retry_after, .. } => (RETRY_AFTER, (retry_after.as_secs_f64().ceil() as u64).max(1).into()),
        Error::Unavailable(_) => (RETRY_AFTER, 1.into()),
        Error::Unauthenticated(_) => (WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
        _ => return reply,
    };
    reply.headers_mut().extend([header]);
    reply
}

/// JSON text in the making.
pub(super) struct Json(pub(super) Vec<u8>);

impl Json {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    /// Text that is JSON already.
    pub(super) fn raw(&mut self, json: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(json.as_ref());
        self
    }

    pub(super) fn string(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let text = text.as_ref();
        // No early exit, so that the loop vectorises.
        if text.iter().fold(false, |found, byte| found | (*byte < b' ') | (*byte == b'"') | (*byte == b'\\')) {
            serde_json::to_writer(&mut self.0, &String::from_utf8_lossy(text)).expect("a vector takes any bytes");
            return self;
        }
        self.raw("\"").raw(text).raw("\"")
    }

    pub(super) fn optional(&mut self, text: Option<impl AsRef<[u8]>>) -> &mut Self {
        match text {
            Some(text) => self.string(text),
            None => self.raw("null"),
        }
    }

    pub(super) fn id(&mut self, id: Uuid) -> &mut Self {
        self.raw("\"").raw(id.hyphenated().encode_lower(&mut Uuid::encode_buffer())).raw("\"")
    }

    pub(super) fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number))
    }

    /// Ends an array whose every element was followed by a comma.
    pub(super) fn end_array(&mut self) -> &mut Self {
        self.0.pop_if(|last| *last == b',');
        self.raw("]")
    }

    pub(super) fn reply(self, status: StatusCode) -> Reply {
        content(status, "application/json", self.0)
    }
}
