use std::sync::Arc;

use bytes::Bytes;
use freshq_protocol::limits;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use uuid::Uuid;

use crate::auth::Caller;
use crate::broker::Broker;
use crate::error::{Error, Result};

/// A request that has been let in.
pub(crate) struct Call {
    pub(crate) broker: Arc<Broker>,
    pub(crate) caller: Caller,
    /// The path's parameters by name, decoded and checked.
    pub(super) path: Vec<(&'static str, String)>,
    pub(super) query: String,
    pub(super) body: Bytes,
}

impl Call {
    pub(crate) fn tenant(&self) -> Uuid {
        self.caller.tenant
    }

    pub(crate) fn optional(&self, name: &str) -> Option<&str> {
        self.path.iter().find(|(key, _)| *key == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn param(&self, name: &str) -> &str {
        self.optional(name).expect("the route's path has this parameter")
    }

    pub(crate) fn query<T: DeserializeOwned>(&self) -> Result<T> {
        let query = &self.query;
        let pairs = || form_urlencoded::parse(query.as_bytes());
        if query.contains("%00")
            && let Some((name, _)) = pairs().find(|(_, value)| value.contains('\0'))
        {
            return Err(Error::invalid(name, "must not hold a control character"));
        }
        serde_urlencoded::from_str(query).or_else(|_| {
            let named = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs()));
            named.map_err(|error| Error::Invalid(error.to_string()))
        })
    }

    /// No body counts as `{}`, which is how clients send that.
    pub(super) fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let text = str::from_utf8(&self.body).map_err(|error| Error::invalid("the body is not UTF-8", error))?;
        let text = if text.is_empty() { "{}" } else { text };
        // Keeping track of the field costs time, so only a second reading does.
        serde_json::from_str(text).map_err(|plain| {
            let named = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text)).err();
            let named = named.filter(|named| named.path().iter().any(|part| !matches!(part, Segment::Unknown)));
            named.map_or_else(|| Error::invalid("the body", plain), |named| Error::Invalid(named.to_string()))
        })
    }
}

pub(super) fn checked_name(field: impl std::fmt::Display, name: &str) -> Result<&str> {
    limits::check_name(name).map(|()| name).map_err(|problem| Error::invalid(field, problem))
}
