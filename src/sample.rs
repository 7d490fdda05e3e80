//! The payloads and the shape of a load, which `plan` and `bench` share.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use crate::{input, units};

/// Of a larger file, only the beginning is read.
const SAMPLE_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, Serialize, clap::Args)]
#[command(next_help_heading = "Load")]
#[serde(rename_all = "camelCase")]
pub(crate) struct Shape {
    /// Messages in one push
    #[arg(long, default_value = "100", value_parser = at_most::<100_000>)]
    pub(crate) batch: u64,
    /// Each message of a push goes to another partition, as in a fan-out
    #[arg(long)]
    pub(crate) scatter: bool,
    #[arg(long, default_value = "100", value_parser = at_most::<100_000_000>)]
    pub(crate) partitions: u64,
    /// Consumer groups, each of which reads everything
    #[arg(long, default_value = "1", value_parser = at_most::<1000>)]
    pub(crate) groups: u64,
    /// Pushes that may be in flight at once
    #[arg(long, default_value = "32", value_parser = at_most::<10_000>)]
    pub(crate) producers: u64,
    /// Pops that each group may have in flight at once
    #[arg(long, default_value = "4", value_parser = at_most::<1000>)]
    pub(crate) consumers: u64,
    /// Messages in one pop
    #[arg(long, default_value = "500", value_parser = at_most::<10_000>)]
    pub(crate) pop_batch: u64,
}

fn at_most<const LIMIT: u64>(text: &str) -> Result<u64, String> {
    units::count(text)
        .and_then(|count| if count <= LIMIT { Ok(count) } else { Err(format!("is above the limit of {LIMIT}")) })
}

/// Never empty.
pub(crate) fn read(path: &Path) -> Result<Vec<Box<RawValue>>> {
    let mut payloads = Vec::new();
    let mut bytes = 0;
    for line in input::lines(input::decoded(input::open(path)?)) {
        let (number, text) = line.with_context(|| path.display().to_string())?;
        bytes += text.len();
        let not_json = |error: serde_json::Error| {
            anyhow!("{}: line {number} is not JSON: {}", path.display(), error.to_string().replace("line 1 ", ""))
        };
        payloads.push(RawValue::from_string(text).map_err(not_json)?);
        if bytes > SAMPLE_BYTES {
            break;
        }
    }
    ensure!(!payloads.is_empty(), "{} has no payloads: it needs one JSON value on each line", path.display());
    Ok(payloads)
}

pub(crate) fn mean_bytes(payloads: &[Box<RawValue>]) -> f64 {
    payloads.iter().map(|payload| payload.get().len() as f64).sum::<f64>() / payloads.len() as f64
}

/// Made-up events of about 250 bytes.
pub(crate) fn events() -> Vec<Box<RawValue>> {
    const WORDS: [&str; 12] = [
        "order",
        "shipped",
        "from",
        "warehouse",
        "north",
        "customer",
        "paid",
        "invoice",
        "with",
        "express",
        "parcel",
        "today",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut event = || {
        let note: Vec<_> = (0..18).map(|_| WORDS[random.usize(..WORDS.len())]).collect();
        let session = format!("{:032x}", random.u128(..));
        json!({"type": "order.updated", "user": random.u32(..), "session": session, "cents": random.u16(..), "note": note.join(" ")})
    };
    (0..10_000).map(|_| to_raw_value(&event()).expect("it is JSON")).collect()
}
