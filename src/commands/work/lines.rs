//! What a persistent handler reads and answers: a line of JSON each.

use std::time::Duration;

use freshq_client::{Message, Outcome};
use freshq_protocol::AckStatus;
use serde::{Deserialize, Serialize};

use super::traced::Traced;

/// How much of a line that is no answer the error quotes.
const QUOTED_BYTES: usize = 200;

/// Unknown fields are refused, so that JSON which was printed for another purpose does not pass for an answer.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Answer {
    /// The message's, so that an answer too many cannot pass for that of the next message.
    id: Option<String>,
    status: AckStatus,
    error: Option<String>,
    delay_ms: Option<u32>,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    message: &'a Message,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<String>,
}

pub(super) fn line_for(Traced { message, traceparent }: &Traced) -> Vec<u8> {
    let traceparent = traceparent.map(|traceparent| traceparent.to_string());
    let mut line = serde_json::to_vec(&Line { message, traceparent }).expect("a message has string keys");
    // A payload keeps the bytes that were pushed. In JSON, a line break can only be space between values.
    line.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    line.push(b'\n');
    line
}

/// The error says why the line is no answer.
pub(super) fn outcome_of(line: &[u8], message_id: &str) -> Result<Outcome, String> {
    let no_answer = |problem: &dyn std::fmt::Display| {
        let start = String::from_utf8_lossy(&line[..line.len().min(QUOTED_BYTES)]);
        format!(
            r#"the handler printed {:?}, which is no answer such as {{"status": "completed"}} ({problem}); other output belongs on stderr"#,
            start.trim_end()
        )
    };
    let Answer { id, status, error, delay_ms } = serde_json::from_slice(line).map_err(|error| no_answer(&error))?;
    if id.is_some_and(|id| id != message_id) {
        return Err(no_answer(&"it has the id of another message"));
    }
    let reason = || error.clone().unwrap_or_else(|| "the handler gave no reason".to_owned());
    match status {
        AckStatus::Retry => Ok(Outcome::Retry(Duration::from_millis(delay_ms.unwrap_or(0).into()))),
        _ if delay_ms.is_some() => Err(no_answer(&"delayMs goes only with the status retry")),
        AckStatus::Completed => Ok(Outcome::Complete),
        AckStatus::Failed => Ok(Outcome::Fail(reason())),
        AckStatus::Dlq => Ok(Outcome::DeadLetter(reason())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_status_is_an_answer() {
        let outcome_of = |line: &[u8]| outcome_of(line, "this");
        assert_eq!(outcome_of(br#"{"id": "this", "status": "completed"}"#), Ok(Outcome::Complete));
        assert!(outcome_of(br#"{"id": "last", "status": "completed"}"#).unwrap_err().contains("another message"));
        assert_eq!(outcome_of(b"{\"status\": \"completed\"}\r\n"), Ok(Outcome::Complete));
        assert_eq!(outcome_of(br#"{"status": "dlq", "error": "no"}"#), Ok(Outcome::DeadLetter("no".to_owned())));
        assert_eq!(outcome_of(br#"{"status": "retry", "delayMs": 5}"#), Ok(Outcome::Retry(Duration::from_millis(5))));
        for line in ["", "hello", "{}", r#"{"status": "ok", "order": 7}"#, r#"{"status": "failed", "delayMs": 5}"#] {
            assert!(outcome_of(line.as_bytes()).unwrap_err().contains("no answer"), "{line}");
        }
    }
}
