use std::fmt::Display;
use std::sync::Arc;

use freshq_engine::{GroupName, Room, in_proportion_to};
use freshq_protocol::limits;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use uuid::Uuid;

use super::body::Body;
use crate::auth::Caller;
use crate::error::{Error, Result};
use crate::services::Services;

/// A request that has been let in.
pub(crate) struct Call {
    pub(crate) services: Arc<Services>,
    pub(crate) caller: Caller,
    /// Its place in a trace, for the messages that it pushes.
    pub(crate) traceparent: Option<Box<str>>,
    pub(super) parameters: Vec<Parameter>,
    pub(super) query: String,
    pub(super) body: Body,
}

/// A part of the path, decoded and checked.
pub(super) struct Parameter {
    pub(super) name: &'static str,
    pub(super) value: String,
}

impl Call {
    pub(crate) fn tenant(&self) -> Uuid {
        self.caller.tenant
    }

    pub(crate) fn optional(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|parameter| parameter.name == name).map(|parameter| parameter.value.as_str())
    }

    pub(crate) fn param(&self, name: &str) -> &str {
        self.optional(name).expect("the route's path has this parameter")
    }

    /// For a path with `{queue}` and `{group}`.
    pub(crate) fn group_name(&self) -> GroupName<'_> {
        GroupName { tenant: self.tenant(), queue: self.param("queue"), group: self.param("group") }
    }

    /// The request's memory, for a handler that keeps it until its reply has been sent.
    pub(crate) fn take_room(&mut self) -> Option<Room> {
        self.body.room.take()
    }

    pub(crate) fn query<T: DeserializeOwned>(&self) -> Result<T> {
        let pairs = || form_urlencoded::parse(self.query.as_bytes());
        if self.query.contains("%00")
            && let Some((name, _)) = pairs().find(|(_, value)| value.contains('\0'))
        {
            return Err(Error::invalid(name, "must not hold a control character"));
        }
        serde_urlencoded::from_str(&self.query).or_else(|_| {
            let named = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs()));
            named.map_err(|error| Error::Invalid(error.to_string()))
        })
    }

    pub(crate) fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        self.body.json()
    }
}

impl Body {
    /// No body counts as `{}`, which is how clients send that.
    pub(crate) fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        in_proportion_to(self.bytes.len(), || {
            let text = str::from_utf8(&self.bytes).map_err(|error| Error::invalid("the body is not UTF-8", error))?;
            parse_json(if text.is_empty() { "{}" } else { text }, "")
        })
    }
}

/// An array that is refused at its first element too many.
#[derive(Deserialize)]
#[serde(transparent, bound = "T: Deserialize<'de>")]
pub(crate) struct AtMostItems<T>(#[serde(deserialize_with = "limits::items")] pub(crate) Vec<T>);

/// The error names the field at fault. `path` is where `text` stands in the body, and is empty for all of it.
pub(crate) fn parse_json<'a, T: Deserialize<'a>>(text: &'a str, path: impl Display) -> Result<T> {
    // Keeping track of the field costs time, so only a second reading does.
    serde_json::from_str(text).map_err(|plain| {
        let named = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text)).err();
        match named.filter(|named| named.path().iter().any(|part| !matches!(part, Segment::Unknown))) {
            Some(named) => Error::Invalid(format!("{path}{named}")),
            None if path.to_string().is_empty() => Error::invalid("the body", plain),
            None => Error::invalid(path, plain),
        }
    })
}

pub(crate) fn checked_name(field: impl Display, name: &str) -> Result<&str> {
    limits::check_name(name).map_err(|problem| Error::invalid(field, problem))?;
    Ok(name)
}
