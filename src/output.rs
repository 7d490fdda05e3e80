//! Tables for people, and JSON for scripts.

use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
pub(crate) use freshq_freshness::words::{amount, duration as seconds};
use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Output {
    /// Print JSON
    #[arg(long, help_heading = "Options")]
    pub(crate) json: bool,
}

impl Output {
    pub(crate) fn show<T: Serialize>(self, value: &T, for_people: impl FnOnce(&T) -> String) -> Result<()> {
        print(if self.json { serde_json::to_string(value)? } else { for_people(value) })
    }
}

/// Unlike `println!`, a closed pipe is an error and not a panic.
pub(crate) fn print(text: impl Display) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// Headings that start with `#` stand over numbers. Without rows, the table is the sentence `empty`.
pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    empty: &str,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(headings.map(|heading| heading.trim_start_matches('#')));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if heading.starts_with('#') { CellAlignment::Right } else { CellAlignment::Left });
    }
    if table.is_empty() { empty.to_owned() } else { table.trim_fmt() }
}

/// Spells out control characters, so that users' text cannot steer the terminal.
pub(crate) fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub(crate) fn plain_lines(text: &str) -> String {
    text.lines().map(plain).collect::<Vec<_>>().join("\n")
}

pub(crate) fn bytes(value: f64) -> String {
    bytesize::ByteSize(value as u64).display().si().to_string()
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// For text that follows a heading.
pub(crate) fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {}", plain(line))).collect::<Vec<_>>().join("\n")
}
