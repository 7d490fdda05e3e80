//! Every limit on a request, and the checks that name what broke one.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

pub const BODY_BYTES: usize = 64 << 20;
/// Items in a push, acks in a batch, or both in a transaction.
pub const ITEMS: usize = 100_000;
/// Arrays and objects inside one another in a payload.
pub const NESTING: usize = 128;
/// Characters in the name of a queue, partition, group, namespace or task.
pub const NAME_CHARS: usize = 255;
pub const TRANSACTION_ID_BYTES: usize = 65_535;
/// Messages in one pop, and rows in one page of a listing.
pub const BATCH: usize = 10_000;
pub const WAIT_MILLIS: u64 = 300_000;
pub const LEASE_SECONDS: u32 = 7 * 24 * 3600;
/// Longer error texts are cut.
pub const ERROR_BYTES: usize = 16 << 10;
/// How far ahead a delayed push or a timer may be.
pub const DELAY_DAYS: u32 = 90;
/// A timer's key, and so the transaction id of a delayed push.
pub const TIMER_KEY_BYTES: usize = 512;
/// Operations on timers in one request.
pub const TIMER_OPERATIONS: usize = 256;
/// A timer's payload as it is sent, once it is decoded from base64.
pub const TIMER_PAYLOAD_BYTES: usize = 1 << 20;

/// Cuts the middle out of an error that is too long, since a stack trace may name its cause at either end.
pub fn shorten_error(error: &str) -> std::borrow::Cow<'_, str> {
    const MARK: &str = "\n[…]\n";
    if error.len() <= ERROR_BYTES {
        return error.into();
    }
    let half = (ERROR_BYTES - MARK.len()) / 2;
    let start = &error[..error.floor_char_boundary(half)];
    let end = &error[error.ceil_char_boundary(error.len() - half)..];
    format!("{start}{MARK}{end}").into()
}

pub fn check_name(name: &str) -> Result<(), String> {
    if name.is_empty() {
        return Err("must not be empty".to_owned());
    }
    if name.len() > NAME_CHARS && name.chars().count() > NAME_CHARS {
        return Err(format!("is longer than the limit of {NAME_CHARS} characters"));
    }
    check_printable(name)
}

pub fn check_transaction_id(id: &str) -> Result<(), String> {
    if id.len() > TRANSACTION_ID_BYTES {
        return Err(format!("is longer than the limit of {TRANSACTION_ID_BYTES} bytes"));
    }
    check_printable(id)
}

pub fn check_timer_key(key: &str) -> Result<(), String> {
    if key.is_empty() {
        return Err("must not be empty".to_owned());
    }
    if key.len() > TIMER_KEY_BYTES {
        return Err(format!("is longer than the limit of {TIMER_KEY_BYTES} bytes for a delayed message"));
    }
    check_printable(key)
}

pub fn check_delay(seconds: f64) -> Result<(), String> {
    if seconds > f64::from(DELAY_DAYS * 86_400) {
        return Err(format!("is more than the limit of {DELAY_DAYS} days ahead"));
    }
    Ok(())
}

fn check_printable(text: &str) -> Result<(), String> {
    // No early exit, so that the loop vectorises.
    if text.bytes().fold(false, |found, byte| found | (byte < b' ')) {
        return Err("must not hold a control character".to_owned());
    }
    Ok(())
}

/// `json` must be valid JSON.
pub fn check_nesting(json: &str) -> Result<(), String> {
    // Most payloads have too few brackets to pass the limit, and counting them is much quicker than following them.
    // `[` and `{` differ in one bit.
    let opens = |chunk: &[u8]| usize::from(chunk.iter().map(|byte| u8::from(byte | 0x20 == b'{')).sum::<u8>());
    if json.len() <= 2 * NESTING || json.as_bytes().chunks(128).map(opens).sum::<usize>() <= NESTING {
        return Ok(());
    }
    let mut depth = 0;
    let mut in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match (in_string, byte) {
            (true, b'\\') => drop(bytes.next()),
            (_, b'"') => in_string = !in_string,
            (false, b'[' | b'{') if depth == NESTING => {
                return Err(format!("is nested deeper than the limit of {NESTING} levels"));
            }
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth -= 1,
            _ => {}
        }
    }
    Ok(())
}

/// Reads an array of at most [`ITEMS`], and stops at the first one too many.
pub fn items<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    struct Items<T>(PhantomData<T>);
    impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Vec<T>, A::Error> {
            let mut items = Vec::new();
            while let Some(item) = array.next_element()? {
                if items.len() == ITEMS {
                    return Err(de::Error::custom(format!("has more than the limit of {ITEMS} items")));
                }
                items.push(item);
            }
            Ok(items)
        }
    }
    deserializer.deserialize_seq(Items(PhantomData))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_counts_depth_and_not_brackets() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(check_nesting(&nested(NESTING)).is_ok());
        assert!(check_nesting(&nested(NESTING + 1)).is_err());
        assert!(check_nesting(&format!("[{}[]]", "{},".repeat(1000))).is_ok());
        assert!(check_nesting(&format!(r#""\"{}""#, "[".repeat(1000))).is_ok());
    }

    #[test]
    fn names_are_limited_in_characters() {
        assert!(check_name(&"队".repeat(255)).is_ok());
        assert!(check_name(&"a".repeat(256)).is_err());
        assert!(check_name("a\nb").is_err());
    }
}
