//! What the three batch actions have in common.

use freshq_protocol::Text;
use serde::{Deserialize, Serialize};

use super::bounded::{MOST, ShortList};
use super::call::ok;
use super::fault::{Fault, Kind, Result};
use super::names::{NAME_RULE, is_plain_name};
use crate::front::http::Reply;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", bound = "E: Deserialize<'de>")]
pub(super) struct Batch<'a, E> {
    #[serde(borrow)]
    pub(super) queue_url: Option<Text<'a>>,
    entries: Option<ShortList<E>>,
}

pub(super) trait Entry {
    /// Empty if it has none.
    fn id(&self) -> &str;
}

impl<E: Entry> Batch<'_, E> {
    /// A fault here fails the whole call.
    pub(super) fn entries(&self) -> Result<&[E]> {
        let ShortList(entries) = self.entries.as_ref().ok_or_else(|| Fault::missing("Entries"))?;
        if entries.is_empty() {
            return Err(Kind::EmptyBatchRequest.because("Entries: must have at least one"));
        }
        if entries.len() > MOST {
            return Err(Kind::TooManyEntriesInBatchRequest.because(format!("Entries: may have {MOST} at most")));
        }
        for (index, entry) in entries.iter().enumerate() {
            if !is_plain_name(entry.id()) {
                return Err(Kind::InvalidBatchEntryId.because(format!("Entries[{index}].Id: {NAME_RULE}")));
            }
            if entries[..index].iter().any(|earlier| earlier.id() == entry.id()) {
                return Err(Kind::BatchEntryIdsNotDistinct.because(format!("Entries[{index}].Id: is used twice")));
            }
        }
        Ok(entries)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Results<'a, T> {
    successful: Vec<Successful<'a, T>>,
    failed: Vec<Failed<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Successful<'a, T> {
    id: &'a str,
    #[serde(flatten)]
    result: T,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Failed<'a> {
    id: &'a str,
    sender_fault: bool,
    code: String,
    message: String,
}

/// `results` has one for each entry.
pub(super) fn reply<T: Serialize>(entries: &[impl Entry], results: Vec<Result<T>>) -> Result<Reply> {
    let mut sorted = Results { successful: Vec::with_capacity(entries.len()), failed: Vec::new() };
    for (id, result) in entries.iter().map(Entry::id).zip(results) {
        match result {
            Ok(result) => sorted.successful.push(Successful { id, result }),
            Err(Fault { kind, message }) => {
                sorted.failed.push(Failed { id, sender_fault: true, code: kind.names().code, message });
            }
        }
    }
    ok(sorted)
}
