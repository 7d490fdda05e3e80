//! Replies on the path of messages are written by hand, since they are mostly copies of stored bytes.

use hyper::StatusCode;
use uuid::Uuid;

use super::reply::{Reply, content};

const USUAL_SHARED_BYTES: usize = 400;
/// What one vector instruction compares.
const BLOCK_BYTES: usize = 16;

/// JSON text in the making. Each method for a field writes its name and its value, after a comma if one is needed.
///
/// The methods are always inlined, so that copying a name becomes a few moves instead of a call.
pub(crate) struct JsonWriter {
    bytes: Vec<u8>,
    needs_comma: bool,
}

impl JsonWriter {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), needs_comma: false }
    }

    #[inline(always)]
    pub(crate) fn object(&mut self, write_fields: impl FnOnce(&mut Self)) {
        self.enclose(b'{', b'}', write_fields);
    }

    #[inline(always)]
    pub(crate) fn array(&mut self, write_elements: impl FnOnce(&mut Self)) {
        self.enclose(b'[', b']', write_elements);
    }

    /// The name of a field whose value is the next object or array.
    #[inline(always)]
    pub(crate) fn name(&mut self, name: &'static str) -> &mut Self {
        self.separate();
        self.bytes.push(b'"');
        self.bytes.extend_from_slice(name.as_bytes());
        self.bytes.extend_from_slice(b"\":");
        self.needs_comma = false;
        self
    }

    /// A field whose value is JSON already.
    #[inline(always)]
    pub(crate) fn raw(&mut self, name: &'static str, json: impl AsRef<[u8]>) {
        self.name(name).bytes.extend_from_slice(json.as_ref());
        self.needs_comma = true;
    }

    #[inline(always)]
    pub(crate) fn string(&mut self, name: &'static str, text: impl AsRef<[u8]>) {
        self.name(name).write_string(text.as_ref());
        self.needs_comma = true;
    }

    #[inline(always)]
    pub(crate) fn string_or_null(&mut self, name: &'static str, text: Option<impl AsRef<[u8]>>) {
        match text {
            Some(text) => self.string(name, text),
            None => self.raw(name, "null"),
        }
    }

    #[inline(always)]
    pub(crate) fn id(&mut self, name: &'static str, id: Uuid) {
        self.name(name).write_quoted(id.hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes());
        self.needs_comma = true;
    }

    #[inline(always)]
    pub(crate) fn number(&mut self, name: &'static str, number: impl itoa::Integer) {
        self.raw(name, itoa::Buffer::new().format(number));
    }

    #[inline(always)]
    pub(crate) fn flag(&mut self, name: &'static str, is_set: bool) {
        self.raw(name, if is_set { "true" } else { "false" });
    }

    pub(crate) fn element(&mut self, value: &serde_json::Value) {
        self.separate();
        serde_json::to_writer(&mut self.bytes, value).expect("a vector takes any bytes");
    }

    /// Fields that another writer holds, because many objects have them alike.
    #[inline(always)]
    pub(crate) fn copy_fields(&mut self, fields: &Self) {
        self.separate();
        self.bytes.extend_from_slice(&fields.bytes);
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.needs_comma = false;
    }

    pub(crate) fn into_reply(self, status: StatusCode) -> Reply {
        content(status, "application/json", self.bytes)
    }

    #[inline(always)]
    fn enclose(&mut self, open: u8, close: u8, write: impl FnOnce(&mut Self)) {
        self.separate();
        self.bytes.push(open);
        self.needs_comma = false;
        write(self);
        self.bytes.push(close);
        self.needs_comma = true;
    }

    #[inline(always)]
    fn separate(&mut self) {
        if std::mem::replace(&mut self.needs_comma, true) {
            self.bytes.push(b',');
        }
    }

    fn write_string(&mut self, text: &[u8]) {
        if needs_escapes(text) {
            serde_json::to_writer(&mut self.bytes, &String::from_utf8_lossy(text)).expect("a vector takes any bytes");
        } else {
            self.write_quoted(text);
        }
    }

    #[inline(always)]
    fn write_quoted(&mut self, plain: &[u8]) {
        self.bytes.push(b'"');
        self.bytes.extend_from_slice(plain);
        self.bytes.push(b'"');
    }
}

fn needs_escapes(text: &[u8]) -> bool {
    // There is no early exit, so that the loop vectorises.
    let has_escape = |part: &[u8]| {
        part.iter().fold(false, |found, byte| found | (*byte < b' ') | (*byte == b'"') | (*byte == b'\\'))
    };
    // Most texts are ids, which are too short for a vectorised loop. Whole blocks are vectorised all the same, and the
    // last one overlaps the one before it, so no bytes are left over.
    match text.last_chunk::<BLOCK_BYTES>() {
        Some(last) => text.as_chunks::<BLOCK_BYTES>().0.iter().any(|block| has_escape(block)) || has_escape(last),
        None => has_escape(text),
    }
}

/// Fields that follow from a key, which a run of objects mostly has alike. They are written once for each run.
pub(crate) struct SharedFields<K> {
    key: Option<K>,
    fields: JsonWriter,
}

impl<K> Default for SharedFields<K> {
    fn default() -> Self {
        Self { key: None, fields: JsonWriter::with_capacity(USUAL_SHARED_BYTES) }
    }
}

impl<K: Copy + PartialEq> SharedFields<K> {
    #[inline(always)]
    pub(crate) fn of(&mut self, key: K, write: impl FnOnce(&mut JsonWriter, K)) -> &JsonWriter {
        if self.key.replace(key) != Some(key) {
            self.fields.clear();
            write(&mut self.fields, key);
        }
        &self.fields
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_and_escapes_are_right() {
        let mut shared = JsonWriter::with_capacity(0);
        shared.number("n", 7);
        let mut json = JsonWriter::with_capacity(0);
        json.object(|json| {
            json.string("text", "a\"\n");
            json.name("list").array(|json| {
                json.object(|json| json.copy_fields(&shared));
                json.object(|_| {});
            });
            json.string_or_null("none", None::<&str>);
        });
        assert_eq!(str::from_utf8(&json.bytes).unwrap(), r#"{"text":"a\"\n","list":[{"n":7},{}],"none":null}"#);
    }

    #[test]
    fn an_escape_is_found_at_any_place_in_a_text_of_any_length() {
        for length in 0..50 {
            assert!(!needs_escapes(&vec![b'a'; length]));
            for place in 0..length {
                let mut text = vec![b'a'; length];
                text[place] = [b'"', b'\\', b'\n'][place % 3];
                assert!(needs_escapes(&text), "{place} of {length}");
            }
        }
    }

    #[test]
    fn shared_fields_follow_their_key() {
        let mut shared = SharedFields::default();
        let mut json = JsonWriter::with_capacity(0);
        for key in [1, 1, 2, 1] {
            json.object(|json| json.copy_fields(shared.of(key, |json, key| json.number("n", key))));
        }
        assert_eq!(str::from_utf8(&json.bytes).unwrap(), r#"{"n":1},{"n":1},{"n":2},{"n":1}"#);
    }
}
