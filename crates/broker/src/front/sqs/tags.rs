//! A queue's tags, which are among its labels.

use std::collections::BTreeMap;

use freshq_engine::Definition;
use freshq_engine::model::Labels;
use serde::Deserialize;

use super::call::{Call, OnQueue, done, unless_empty};
use super::fault::{Fault, Result};
use crate::front::http::Reply;

/// No attribute's label begins with it.
const PREFIX: &str = "tag:";
const MOST_TAGS: usize = 50;
const KEY_CHARS: usize = 128;
const VALUE_CHARS: usize = 256;

pub(super) type Tags = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Request {
    queue_url: Option<String>,
    tags: Option<Tags>,
    tag_keys: Option<Vec<String>>,
}

pub(super) async fn tag(call: Call) -> Result<Reply> {
    let Request { queue_url, tags, .. } = call.fields()?;
    let tags = tags.filter(|tags| !tags.is_empty()).ok_or_else(|| Fault::missing("Tags"))?;
    call.change_queue(&queue_url, |_, draft| add(&mut draft.labels, &tags)).await?;
    done()
}

pub(super) async fn untag(call: Call) -> Result<Reply> {
    let Request { queue_url, tag_keys, .. } = call.fields()?;
    let keys = tag_keys.filter(|keys| !keys.is_empty()).ok_or_else(|| Fault::missing("TagKeys"))?;
    let remove = |_: &str, draft: &mut Definition| {
        for key in &keys {
            draft.labels.remove(&format!("{PREFIX}{key}"));
        }
        Ok(())
    };
    call.change_queue(&queue_url, remove).await?;
    done()
}

pub(super) async fn list(call: Call) -> Result<Reply> {
    let queue = call.current_queue(&call.fields::<OnQueue>()?.queue_url).await?;
    let tags = BTreeMap::from_iter(tags_in(&queue.labels));
    unless_empty("Tags", tags.is_empty(), tags)
}

pub(super) fn add(labels: &mut Labels, tags: &Tags) -> Result<()> {
    let fits = |text: &str, most: usize| text.chars().count() <= most && !text.contains('\0');
    for (key, value) in tags {
        if key.is_empty() || !fits(key, KEY_CHARS) || !fits(value, VALUE_CHARS) {
            let rule =
                format!("a key has 1 to {KEY_CHARS} characters and a value up to {VALUE_CHARS}, none of them NUL");
            return Err(Fault::invalid("Tags", rule));
        }
        labels.insert(format!("{PREFIX}{key}"), value.clone());
    }
    if tags_in(labels).count() > MOST_TAGS {
        return Err(Fault::invalid("Tags", format!("a queue has at most {MOST_TAGS}")));
    }
    Ok(())
}

fn tags_in(labels: &Labels) -> impl Iterator<Item = (&str, &String)> {
    labels.iter().filter_map(|(name, value)| Some((name.strip_prefix(PREFIX)?, value)))
}
