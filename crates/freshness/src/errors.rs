//! Which errors a group's messages fail with, in a bounded space.

use serde::{Deserialize, Serialize};

/// Past this many kinds of error, a new one takes the place of the rarest.
const MOST_KINDS: usize = 8;
const LONGEST_LINE_BYTES: usize = 300;

/// The one line of an error that most likely names its cause: the last that is not indented. Stack traces indent their
/// frames, whether they put the cause before those or after.
pub fn telling_line(error: &str) -> &str {
    // Node ends an uncaught error with its own version.
    let is_telling = |line: &&str| line.starts_with(char::is_alphanumeric) && !line.starts_with("Node.js v");
    let line = error.lines().rfind(is_telling).or(error.trim().lines().next()).unwrap_or_default().trim_end();
    &line[..line.floor_char_boundary(LONGEST_LINE_BYTES)]
}

/// Brokers send it to each other, so its names must stay.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Errors {
    /// The latest comes last.
    kinds: Vec<Kind>,
}

/// Errors that differ only in words with digits, which are mostly ids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Kind {
    example: String,
    count: f64,
}

impl Errors {
    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    pub fn add(&mut self, error: &str, count: f64) {
        let line = telling_line(error);
        let alike =
            self.kinds.iter().position(|kind| words_without_digits(&kind.example).eq(words_without_digits(line)));
        let earlier = alike.map_or(0.0, |index| self.kinds.remove(index).count);
        if self.kinds.len() == MOST_KINDS {
            let rarest = (0..MOST_KINDS).min_by(|a, b| self.kinds[*a].count.total_cmp(&self.kinds[*b].count));
            self.kinds.remove(rarest.unwrap_or_default());
        }
        self.kinds.push(Kind { example: line.to_owned(), count: earlier + count });
    }

    pub fn add_all(&mut self, later: &Self) {
        for kind in &later.kinds {
            self.add(&kind.example, kind.count);
        }
    }

    pub(crate) fn latest(&self) -> Option<String> {
        self.kinds.last().map(|kind| kind.example.clone())
    }

    pub(crate) fn commonest(&self) -> Option<String> {
        self.kinds.iter().max_by(|a, b| a.count.total_cmp(&b.count)).map(|kind| kind.example.clone())
    }
}

fn words_without_digits(line: &str) -> impl Iterator<Item = &str> {
    line.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_found_in_each_kind_of_stack_trace() {
        let python =
            "exit status: 1: Traceback (most recent call last):\n  File \"a.py\"\n    send()\nOSError: smtp down\n";
        let node =
            "/a.js:1\nthrow e\n^\n\nError: smtp down\n    at send (/a.js:1:7) {\n  code: 5\n}\n\nNode.js v20.1.0";
        assert_eq!([python, node].map(telling_line), ["OSError: smtp down", "Error: smtp down"]);
        assert_eq!([" [odd]\n [er]", ""].map(telling_line), ["[odd]", ""]);
        assert_eq!(telling_line(&"é".repeat(1000)).len(), LONGEST_LINE_BYTES);
    }

    #[test]
    fn errors_that_differ_in_an_id_are_one_kind_and_outlast_a_stream_of_rare_ones() {
        let mut errors = Errors::default();
        for (order, letter) in ('a'..='z').enumerate() {
            errors.add(&format!("order {order} is unknown"), 1.0);
            errors.add(&letter.to_string(), 1.0);
        }
        assert_eq!(errors.commonest().unwrap(), "order 25 is unknown");
        assert_eq!((errors.latest().unwrap().as_str(), errors.kinds.len()), ("z", MOST_KINDS));
    }
}
