//! Listings and changes that people make. Each first catches up with the database, so it is current.

mod dead_letters;
mod groups;
mod messages;
mod queues;

use std::sync::Arc;

use freshq_protocol::limits;
use freshq_store::Queue;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use uuid::Uuid;

pub(crate) use messages::MessageQuery;

use crate::error::{Error, Result};
use crate::world::World;

/// A page of partitions, in the order of their names.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct PartitionPage {
    /// The `next` of the page before.
    after: Option<String>,
    /// 10000 by default.
    limit: Option<u32>,
    /// For depth only.
    group: Option<String>,
}

impl PartitionPage {
    fn bounds(&self) -> Result<(&str, u32)> {
        Ok((self.after.as_deref().unwrap_or_default(), page_size(self.limit, limits::BATCH as u32)?))
    }
}

pub(crate) fn page_size(limit: Option<u32>, default: u32) -> Result<u32> {
    let limit = limit.unwrap_or(default);
    let is_allowed = (1..=limits::BATCH as u32).contains(&limit);
    is_allowed.then_some(limit).ok_or_else(|| Error::invalid("limit", format!("must be from 1 to {}", limits::BATCH)))
}

fn known_queue(world: &World, tenant: Uuid, name: &str) -> Result<Arc<Queue>> {
    world.queue(tenant, name).ok_or_else(|| Error::NotFound(format!("there is no queue named {name:?}")))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn payload(bytes: &[u8]) -> Result<Box<RawValue>> {
    RawValue::from_string(text(bytes)).map_err(|error| Error::Damaged(format!("a stored payload is not JSON: {error}")))
}
