//! Numbers and times as spreadsheets spell them.

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Decimal {
    Point,
    Comma,
}

/// The digits with their marks, and the scale that a suffix such as `K req/s` gives them.
fn parts(text: &str) -> Option<(String, f64)> {
    let text: String = text.chars().filter(|c| !c.is_whitespace() && !['\'', '’', '_'].contains(c)).collect();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && !".,-+eE".contains(c)).unwrap_or(text.len()));
    let digits = digits.trim_end_matches(['e', 'E']);
    let scale = if unit.starts_with(['k', 'K']) {
        1e3
    } else if unit.starts_with('M') && !unit.starts_with("Msg") {
        1e6
    } else {
        1.0
    };
    let is_unit = ["", "k", "K", "M", "Mil"].contains(&unit) || unit.ends_with("/s") || unit.ends_with("ps");
    (is_unit && digits.replace([',', '.'], "").parse::<f64>().is_ok()).then(|| (digits.to_owned(), scale))
}

pub(super) fn is_number(text: &str) -> bool {
    [Decimal::Point, Decimal::Comma].into_iter().any(|mark| number(text.trim_start_matches('-'), mark).is_some())
}

/// Whether a row can begin with it. A title or a heading cannot.
pub(super) fn is_moment_or_number(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit()) || is_number(text) || time_of_day(text).is_some()
}

pub(super) fn number(text: &str, mark: Decimal) -> Option<f64> {
    let ((digits, scale), (decimal, grouping)) =
        (parts(text)?, if mark == Decimal::Point { ('.', ',') } else { (',', '.') });
    let (whole, fraction) = digits.split_once(decimal).unwrap_or((&digits, ""));
    let is_grouped = whole.split(grouping).skip(1).all(|group| group.len() == 3);
    let plain = format!("{}{}{fraction}", whole.replace(grouping, ""), if fraction.is_empty() { "" } else { "." });
    plain.parse().ok().map(|value: f64| value * scale).filter(|value| is_grouped && (0.0..=1e15).contains(value))
}

impl Decimal {
    /// The mark with which a whole column reads. If both do and disagree, the error is the index of such a cell.
    pub(super) fn of(column: &[String], is_comma_separated: bool) -> Result<Self, usize> {
        let readable = |mark| column.iter().filter(|text| number(text, mark).is_some()).count();
        match readable(Self::Point).cmp(&readable(Self::Comma)) {
            std::cmp::Ordering::Less => Ok(Self::Comma),
            std::cmp::Ordering::Equal if !is_comma_separated => column
                .iter()
                .position(|text| number(text, Self::Point) != number(text, Self::Comma))
                .map_or(Ok(Self::Point), Err),
            _ => Ok(Self::Point),
        }
    }
}

/// Seconds since midnight, from the first `H:MM[:SS] [AM|PM]` in the text.
pub(super) fn time_of_day(text: &str) -> Option<f64> {
    let (before, after) = text.split_once(':')?;
    let hour: f64 = before.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok().filter(|hour| *hour <= 24.0)?;
    let rest = after.split(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).next()?.replace(',', ".");
    let (minute, second) = rest.split_once(':').unwrap_or((&rest, "0"));
    let hour = match after.to_ascii_uppercase() {
        suffix if suffix.contains("PM") => hour % 12.0 + 12.0,
        suffix if suffix.contains("AM") => hour % 12.0,
        _ => hour,
    };
    Some(3600.0 * hour + 60.0 * minute.parse::<f64>().ok()? + second.parse::<f64>().ok()?)
}
