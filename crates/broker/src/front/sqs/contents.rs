//! A message's body and attributes: what they may hold, how they are stored, and their digests.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use freshq_engine::model::Attribute;
use freshq_protocol::limits;
use md5::{Digest, Md5};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::bounded::{MOST, ShortMap};
use super::fault::{Fault, Kind, Result};

/// For an attribute's name, and for its type.
const NAME_BYTES: usize = 256;

pub(super) type MessageAttributes = BTreeMap<String, Attribute>;
pub(super) type SentAttributes = ShortMap<WireAttribute>;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct WireAttribute {
    data_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    string_value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    binary_value: Option<String>,
    /// AWS has reserved these two, and has never implemented them.
    #[serde(skip_serializing)]
    string_list_values: Option<Vec<IgnoredAny>>,
    #[serde(skip_serializing)]
    binary_list_values: Option<Vec<IgnoredAny>>,
}

/// A body as the engine stores it.
pub(super) struct Payload<'a> {
    pub(super) json: Cow<'a, str>,
    pub(super) is_text: bool,
}

impl<'a> Payload<'a> {
    /// A body that is JSON is stored as it is, so that other protocols see its value. Any other becomes a JSON string.
    pub(super) fn of(body: &'a str) -> Result<Self> {
        check_characters("MessageBody", body)?;
        // Space around the value would not survive in the other protocols' replies.
        let is_json = limits::check_nesting(body).is_ok()
            && serde_json::from_str::<&RawValue>(body).is_ok_and(|value| value.get().len() == body.len());
        let json = if is_json { body.into() } else { serde_json::to_string(body).expect("it is a string").into() };
        Ok(Self { json, is_text: !is_json })
    }
}

/// The inverse of [`Payload::of`]. A message that was pushed in another protocol has its JSON text as its body.
pub(super) fn body_of(payload: &[u8], is_text: bool) -> Cow<'_, str> {
    let text = is_text.then(|| serde_json::from_slice::<String>(payload).ok()).flatten();
    text.map_or_else(|| String::from_utf8_lossy(payload), Cow::Owned)
}

/// They are those of XML, which SQS first spoke.
fn check_characters(field: &str, text: &str) -> Result<()> {
    // There is no early exit, so that the loop vectorises. U+FFFE and U+FFFF begin with 0xEF.
    let may_have_any = text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == 0xEF));
    let is_forbidden = |c: &char| matches!(c, '\0'..' ' | '\u{FFFE}' | '\u{FFFF}') && !matches!(c, '\t' | '\n' | '\r');
    match may_have_any.then(|| text.chars().find(is_forbidden)).flatten() {
        Some(c) => Err(Kind::InvalidMessageContents.because(format!("{field}: may not hold U+{:04X}", u32::from(c)))),
        None => Ok(()),
    }
}

/// What they add to a message's size.
pub(super) fn size_of(ShortMap(attributes): &SentAttributes) -> usize {
    let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
    let size = |(name, attribute): (&String, &WireAttribute)| {
        let binary = attribute.binary_value.as_ref().map_or(0, |base64| base64.trim_end_matches('=').len() * 3 / 4);
        name.len() + length(&attribute.data_type) + length(&attribute.string_value) + binary
    };
    attributes.iter().map(size).sum()
}

pub(super) fn checked_attributes(ShortMap(sent): &SentAttributes) -> Result<MessageAttributes> {
    if sent.len() > MOST {
        return Err(Fault::invalid("MessageAttributes", format!("may have {MOST} at most")));
    }
    let checked = |(name, attribute): (&String, &WireAttribute)| {
        check_attribute_name(name)?;
        Ok((name.clone(), attribute.checked(&format!("MessageAttributes.{name}"))?))
    };
    sent.iter().map(checked).collect()
}

fn check_attribute_name(name: &str) -> Result<()> {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
    let is_reserved =
        |(first, _): (&str, &str)| first.eq_ignore_ascii_case("aws") || first.eq_ignore_ascii_case("amazon");
    if name.len() <= NAME_BYTES && name.split('.').all(is_word) && !name.split_once('.').is_some_and(is_reserved) {
        return Ok(());
    }
    let rule = format!(
        "a name has up to {NAME_BYTES} bytes of letters, digits, hyphens and underscores, with single dots between \
         them, and does not begin with AWS. or Amazon."
    );
    Err(Fault::invalid("MessageAttributes", rule))
}

/// `String`, `Number` or `Binary`, without a label.
fn base_type(kind: &str) -> &str {
    kind.split('.').next().unwrap_or_default()
}

fn is_decimal(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)) && text.parse::<f64>().is_ok()
}

impl WireAttribute {
    pub(super) fn checked(&self, field: &str) -> Result<Attribute> {
        let invalid = |problem| Err(Fault::invalid(field, problem));
        let kind = self.data_type.as_deref().unwrap_or_default();
        if kind.len() > NAME_BYTES || kind.ends_with('.') {
            return invalid("its DataType is too long, or has an empty label");
        }
        if [&self.string_list_values, &self.binary_list_values].into_iter().flatten().any(|list| !list.is_empty()) {
            return invalid("lists of values are not supported");
        }
        let string = self.string_value.as_deref().filter(|value| !value.is_empty());
        let binary = self.binary_value.as_deref().filter(|value| !value.is_empty());
        let value = match (base_type(kind), string, binary) {
            ("String", Some(text), None) => text,
            ("Number", Some(number), None) if is_decimal(number) => number,
            ("Binary", None, Some(base64)) if BASE64_STANDARD.decode(base64).is_ok() => base64,
            ("String", ..) => return invalid("needs a StringValue that is not empty, and no other"),
            ("Number", ..) => return invalid("needs a decimal number as its StringValue, and no other"),
            ("Binary", ..) => return invalid("needs a BinaryValue in base64 that is not empty, and no other"),
            _ => return invalid("its DataType must be String, Number or Binary, perhaps followed by .label"),
        };
        check_characters(field, kind)?;
        check_characters(field, value)?;
        Ok(Attribute { kind: kind.to_owned(), value: value.to_owned() })
    }
}

impl From<Attribute> for WireAttribute {
    fn from(Attribute { kind, value }: Attribute) -> Self {
        match base_type(&kind) {
            "Binary" => Self { data_type: Some(kind), binary_value: Some(value), ..Self::default() },
            _ => Self { data_type: Some(kind), string_value: Some(value), ..Self::default() },
        }
    }
}

pub(super) fn body_digest(body: &str) -> String {
    hex::encode(Md5::digest(body))
}

/// None if there are none, since some SDKs reject a digest of nothing.
pub(super) fn attributes_digest(attributes: &MessageAttributes) -> Option<String> {
    const TEXT: u8 = 1;
    const BINARY: u8 = 2;
    let sized = |digest: Md5, bytes: &[u8]| digest.chain_update((bytes.len() as u32).to_be_bytes()).chain_update(bytes);
    let add = |digest: Md5, (name, Attribute { kind, value }): (&String, &Attribute)| {
        let digest = sized(sized(digest, name.as_bytes()), kind.as_bytes());
        match base_type(kind) {
            "Binary" => sized(digest.chain_update([BINARY]), &BASE64_STANDARD.decode(value).unwrap_or_default()),
            _ => sized(digest.chain_update([TEXT]), value.as_bytes()),
        }
    };
    (!attributes.is_empty()).then(|| hex::encode(attributes.iter().fold(Md5::new(), add).finalize()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_body_that_other_protocols_could_carry_unchanged_is_stored_as_json() {
        let deep = "[".repeat(200) + &"]".repeat(200);
        let cases = [("{\"a\": 1.0}", false), ("\"a\"", false), ("7", false), ("a", true), (" 7", true), ("7\n", true)];
        for (body, is_text) in cases.into_iter().chain([(&*deep, true), ("{\"a\":", true), ("é\"\\\t", true)]) {
            let payload = Payload::of(body).unwrap();
            assert_eq!(payload.is_text, is_text, "{body}");
            assert!(serde_json::from_str::<serde_json::Value>(&payload.json).is_ok(), "{body}");
            assert_eq!(body_of(payload.json.as_bytes(), is_text), body);
        }
    }

    #[test]
    fn characters_are_those_of_xml() {
        assert!(check_characters("", "\t\n\r \u{7F}\u{D7FF}\u{E000}\u{FFFD}\u{10000}").is_ok());
        for forbidden in ["\0", "a\u{1F}", "\u{FFFE}", "é\u{FFFF}"] {
            assert!(check_characters("", forbidden).is_err(), "{forbidden:?}");
        }
    }
}
