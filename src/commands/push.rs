use std::collections::{HashMap, VecDeque};
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use freshq_client::{Outgoing, Receipt, Sent, Traceparent};
use freshq_protocol::{Time, limits};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use crate::connection::Connection;
use crate::input::SPLIT_THE_ARRAY;
use crate::output::Output;
use crate::{input, units};

/// Push JSON Lines to a queue
///
/// A file is checked in full before anything is sent. Standard input is sent as it comes. The messages carry
/// on the trace in TRACEPARENT.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  echo '{\"n\":1}' | freshq push orders\n  freshq push orders orders.jsonl --partition-field customer\n  \
    freshq push mail reminders.jsonl --id-field id --delay 10m"
)]
pub(crate) struct Push {
    queue: String,
    /// One JSON value on each line [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    labels: Labels,
    /// How long to keep trying while nothing gets through
    #[arg(long, default_value = "10s", value_parser = units::duration)]
    give_up_after: Duration,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, clap::Args)]
struct Labels {
    /// The partition of every message
    #[arg(long, conflicts_with = "partition_field")]
    partition: Option<String>,
    /// The payload's field that names its partition; `user.id` goes into an object
    #[arg(long, value_name = "FIELD")]
    partition_field: Option<String>,
    /// The payload's field that is its id, so that pushing it again is harmless
    #[arg(long, value_name = "FIELD")]
    id_field: Option<String>,
    /// Deliver them after this long, up to 90 days
    #[arg(long, value_name = "DURATION", value_parser = units::duration, conflicts_with = "deliver_at")]
    delay: Option<Duration>,
    /// Deliver them at this time. Without a zone it is in UTC
    #[arg(long, value_name = "TIME")]
    deliver_at: Option<Time>,
    #[arg(skip = std::env::var("TRACEPARENT").ok().and_then(|text| text.parse().ok()))]
    traceparent: Option<Traceparent>,
}

/// A line of the input, as a message.
struct Line {
    number: usize,
    message: Outgoing,
    is_array: bool,
}

#[derive(Default, Serialize)]
struct Tally {
    pushed: u64,
    duplicates: u64,
}

impl Push {
    pub(crate) async fn run(self) -> Result<()> {
        limits::check_name(&self.queue).map_err(|problem| anyhow!("the queue's name {problem}"))?;
        let producer = self.connection.client()?.producer(&self.queue).give_up_after(self.give_up_after);
        let (source, progress) = self.source()?;
        let (line, mut messages) = mpsc::channel(1024);
        let labels = self.labels.clone();
        std::thread::spawn(move || labels.messages(source).all(|message| line.blocking_send(message).is_ok()));

        let mut tally = Tally::default();
        let mut receipts = VecDeque::<(usize, Receipt)>::new();
        let mut bad_line = None;
        let mut is_reading = true;
        let mut has_seen_array = false;
        while is_reading || !receipts.is_empty() {
            tokio::select! {
                biased;
                (number, sent) = async { (receipts[0].0, (&mut receipts[0].1).await) }, if !receipts.is_empty() => {
                    receipts.pop_front();
                    tally.count(number, sent)?;
                    progress.inc(1);
                }
                message = messages.recv(), if is_reading => match message.transpose() {
                    Ok(Some(line)) => {
                        has_seen_array |= line.is_array;
                        receipts.push_back((line.number, producer.enqueue(line.message).await));
                    }
                    end => (is_reading, bad_line) = (false, end.err()),
                },
            }
        }
        progress.finish_and_clear();
        if let Some(error) = bad_line {
            bail!("{error:#}; the {} messages before it were pushed", tally.pushed + tally.duplicates);
        }
        if has_seen_array && tally.pushed + tally.duplicates == 1 {
            eprintln!("note: the input was one JSON array; {SPLIT_THE_ARRAY}");
        }
        self.output.show(&tally, |Tally { pushed, duplicates }| {
            let repeats =
                if *duplicates > 0 { format!(", and {duplicates} were there already") } else { String::new() };
            format!("Pushed {pushed} message{}{repeats}.", if *pushed == 1 { "" } else { "s" })
        })
    }

    fn source(&self) -> Result<(Box<dyn Read + Send>, ProgressBar)> {
        let Some(path) = self.file.as_deref().filter(|path| *path != "-") else {
            return Ok((Box::new(std::io::stdin()), ProgressBar::hidden()));
        };
        let mut file = input::open(path)?;
        // A named pipe can be read only once.
        if !file.metadata()?.is_file() {
            return Ok((Box::new(file), ProgressBar::hidden()));
        }
        let count = self.labels.messages(&file).try_fold(0, |count, message| message.map(|_| count + 1));
        let count = count.map_err(|error| anyhow!("{}: {error:#}; nothing was pushed", path.display()))?;
        file.rewind()?;
        let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} messages, {eta} left")?;
        Ok((Box::new(file), ProgressBar::new(count).with_style(style)))
    }
}

impl Tally {
    fn count(&mut self, line: usize, sent: Sent) -> Result<()> {
        let before = self.pushed + self.duplicates;
        match sent {
            Sent::Stored(_) => self.pushed += 1,
            Sent::Duplicate(_) => self.duplicates += 1,
            Sent::Refused(error) | Sent::Unknown(error) => {
                bail!("line {line}: {error}; the {before} messages before it were pushed")
            }
        }
        Ok(())
    }
}

impl Labels {
    fn messages(&self, source: impl Read) -> impl Iterator<Item = Result<Line>> {
        input::lines(input::decoded(source)).map(|line| {
            let (number, text) = line?;
            let message = self.message(&text).with_context(|| format!("line {number}"))?;
            Ok(Line { number, message, is_array: text.starts_with('[') })
        })
    }

    fn message(&self, line: &str) -> Result<Outgoing> {
        let mut message = Outgoing::raw(line).map_err(|error| not_json(line, &error))?;
        let needs_fields = self.partition_field.is_some() || self.id_field.is_some();
        ensure!(!(needs_fields && line.starts_with('[')), "it is a JSON array, which has no fields; {SPLIT_THE_ARRAY}");
        let partition = self.partition_field.as_deref().map(|path| field(line, path)).transpose()?;
        if let Some(partition) = partition.or_else(|| self.partition.clone()) {
            message = message.partition(partition);
        }
        if let Some(path) = &self.id_field {
            message = message.id(field(line, path)?);
        }
        if let Some(delay) = self.delay {
            message = message.delay(delay);
        }
        if let Some(time) = self.deliver_at {
            message = message.deliver_at(time);
        }
        if let Some(traceparent) = self.traceparent {
            message = message.traceparent(traceparent);
        }
        message.check()?;
        Ok(message)
    }
}

/// The usual cause is a file that holds one JSON document.
fn not_json(line: &str, error: &freshq_client::Error) -> anyhow::Error {
    let is_unfinished = serde_json::from_str::<&RawValue>(line).is_err_and(|error| error.is_eof());
    match line.chars().next() {
        Some('[') if is_unfinished => {
            anyhow!("a JSON array begins here and does not end on this line; {SPLIT_THE_ARRAY}")
        }
        _ => anyhow!(error.to_string().replace("line 1 ", "")),
    }
}

/// A string or a number in a payload. A number keeps its digits.
fn field(json: &str, path: &str) -> Result<String> {
    let fields = serde_json::from_str::<HashMap<String, &RawValue>>(json).unwrap_or_default();
    let inner = || path.split_once('.').and_then(|(first, rest)| Some(field(fields.get(first)?.get(), rest)));
    let Some(value) = fields.get(path).map(|value| value.get()) else {
        return inner().unwrap_or_else(|| Err(anyhow!("the payload has no field {path:?}")));
    };
    match value.as_bytes()[0] {
        b'"' if value.len() > 2 => Ok(serde_json::from_str(value)?),
        b'-' | b'0'..=b'9' => Ok(value.to_owned()),
        _ => bail!("the field {path:?} must be a number or a string that is not empty"),
    }
}
