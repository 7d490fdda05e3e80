//! Reading users' files, and JSON that they type.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use freshq_protocol::limits::BODY_BYTES;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

pub(crate) const SPLIT_THE_ARRAY: &str =
    "each line is one message, so for an array's elements, pipe it through jq -c '.[]'";

/// The text of `source` as UTF-8, without its byte-order mark.
pub(crate) fn decoded(source: impl Read) -> impl BufRead {
    BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source))
}

pub(crate) fn open(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

/// A file that is small enough to hold.
pub(crate) fn text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read = decoded(open(path)?).take(BODY_BYTES as u64 + 1).read_to_string(&mut text);
    read.with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    ensure!(text.len() <= BODY_BYTES, "{} is larger than the limit of 64 MiB", path.display());
    Ok(text)
}

pub(crate) fn json_text(text: &str) -> Result<Box<RawValue>, String> {
    serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))
}

/// The error names the line and the key, and never quotes the line, which may hold a secret.
pub(crate) fn toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = text(path)?;
    let explain = |error: &toml::de::Error, key: String| {
        let line =
            1 + error.span().map_or(0, |span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count());
        anyhow!("{}, line {line}: {key}{}", path.display(), error.message())
    };
    let document = toml::Deserializer::parse(&text).map_err(|error| explain(&error, String::new()))?;
    serde_path_to_error::deserialize(document).map_err(|error| explain(error.inner(), format!("{}: ", error.path())))
}

/// The lines that are not blank, trimmed, each with its number. An error ends them.
pub(crate) fn lines(mut source: impl BufRead) -> impl Iterator<Item = Result<(usize, String)>> {
    let read = (1..).map_while(move |number| {
        let mut line = String::new();
        match source.by_ref().take(BODY_BYTES as u64).read_line(&mut line) {
            Ok(0) => None,
            Ok(BODY_BYTES) if line.starts_with('[') => {
                Some(Err(anyhow!("line {number} is a JSON array of over 64 MiB; {SPLIT_THE_ARRAY}")))
            }
            Ok(BODY_BYTES) => Some(Err(anyhow!("line {number} is longer than the limit of 64 MiB"))),
            Ok(_) => Some(Ok((number, line.trim().to_owned()))),
            Err(error) => Some(Err(anyhow!("line {number} cannot be read as UTF-8 text: {error}"))),
        }
    });
    read.filter(|line| !matches!(line, Ok((_, text)) if text.is_empty()))
}
