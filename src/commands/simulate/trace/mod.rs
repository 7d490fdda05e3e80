//! A trace of arrivals in CSV, as a spreadsheet or Grafana exports it: rates per second, perhaps after a column of times.

mod cells;

use anyhow::{Context, Result, anyhow, bail, ensure};

pub(crate) use cells::Decimal;

/// About two months.
const SECONDS_MAX: f64 = 5e6;

#[derive(Clone, Default, clap::Args)]
pub(crate) struct Layout {
    /// The trace's column of rates, by its heading, if there are several
    #[arg(long, requires = "trace")]
    column: Option<String>,
    /// The time from one value to the next [default: from the trace's times, or else 1s]
    #[arg(long, value_parser = crate::units::duration)]
    pub(crate) step: Option<std::time::Duration>,
    /// The trace's decimal mark, if its numbers leave that open
    #[arg(long, requires = "trace")]
    decimal: Option<Decimal>,
}

struct Row {
    line: u64,
    cells: Vec<String>,
}

/// Each rate with the seconds for which it holds.
pub(crate) fn read(text: &str, layout: &Layout) -> Result<Vec<(f64, f64)>> {
    let (separator, mut rows) = split(text)?;
    let width = rows.last().map_or(0, |row| row.cells.len());
    // A row with a time is data even if its rate is not a number, and must not pass for the headings.
    let is_data = |row: &Row| {
        let has_number = row.cells.len() >= width && row.cells.iter().any(|cell| cells::is_number(cell));
        let has_time = row
            .cells
            .iter()
            .any(|cell| cell.starts_with(|c: char| c.is_ascii_digit()) && cells::time_of_day(cell).is_some());
        has_time || cells::is_number(&row.cells[0]) || (has_number && cells::is_moment_or_number(&row.cells[0]))
    };
    let start = rows.iter().position(is_data).context("it has no row with a number")?;
    let headings = rows.drain(..start).next_back().filter(|row| !is_data(row)).map(|row| row.cells).unwrap_or_default();
    if headings.len() == 1 && separator == b',' && rows.iter().any(|row| row.cells.len() == 1) {
        // One column, whose commas belong to its numbers.
        rows.iter_mut().for_each(|row| row.cells = vec![row.cells.join(",")]);
    }
    let width = rows[0].cells.len();
    let column = rate_column(&headings, &rows, layout.column.as_deref())?;
    let cell = |row: &'_ Row, column: usize| row.cells.get(column).cloned().unwrap_or_default();
    let numbers = |column| {
        let texts: Vec<_> = rows.iter().map(|row| cell(row, column)).collect();
        let mark = layout.decimal.map_or_else(|| Decimal::of(&texts, separator == b',' && width > 1), Ok);
        let mark = mark
            .map_err(|index| anyhow!("line {}: {:?} reads two ways; pass --decimal", rows[index].line, texts[index]))?;
        let number = |(row, text): (&Row, &String)| {
            cells::number(text, mark)
                .with_context(|| format!("line {}: {text:?} is not a number of 0 or more", row.line))
        };
        rows.iter().zip(&texts).map(number).collect::<Result<Vec<_>>>()
    };
    let clock = (0..width).find(|column| cells::time_of_day(&cell(&rows[0], *column)).is_some());
    let steps = match (layout.step, clock) {
        (None, Some(clock)) if rows.len() > 1 => {
            let moment = |row| {
                cells::time_of_day(&cell(row, clock))
                    .with_context(|| format!("line {}: {:?} is not a time", row.line, cell(row, clock)))
            };
            steps(&rows, &rows.iter().map(moment).collect::<Result<Vec<_>>>()?, true)?
        }
        (None, None) if column > 0 && rows.len() > 1 => {
            steps(&rows, &numbers(0).context("the first column must be times, or pass --step")?, false)?
        }
        (step, _) => vec![step.map_or(1.0, |step| step.as_secs_f64()); rows.len()],
    };
    Ok(numbers(column)?.into_iter().zip(steps).collect())
}

/// The separator, and the rows that are not empty, without their empty ends.
fn split(text: &str) -> Result<(u8, Vec<Row>)> {
    let last = text.lines().rfind(|line| line.contains(|c: char| c.is_ascii_digit())).unwrap_or_default();
    let separator =
        [b'\t', b';', b'|'].into_iter().find(|separator| last.as_bytes().contains(separator)).unwrap_or(b',');
    let mut reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let mut rows = Vec::new();
    let mut line = 1;
    let mut counted = 0;
    for record in reader.records() {
        let record = record?;
        let start = record.position().map_or(0, |position| position.byte() as usize);
        let start = text.len() - text[start..].trim_start_matches(['\r', '\n']).len();
        line += text[std::mem::replace(&mut counted, start)..start].matches('\n').count() as u64;
        let mut cells: Vec<_> = record.iter().map(|cell| cell.trim().trim_matches('"').to_owned()).collect();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        rows.extend((!cells.is_empty()).then_some(Row { line, cells }));
    }
    // A table that does not begin in the first column.
    while rows.last().is_some_and(|last| last.cells[0].is_empty()) {
        rows.iter_mut().filter(|row| row.cells[0].is_empty()).for_each(|row| _ = row.cells.remove(0));
    }
    Ok((separator, rows))
}

fn rate_column(headings: &[String], rows: &[Row], wanted: Option<&str>) -> Result<usize> {
    if let Some(wanted) = wanted {
        let found = headings.iter().position(|heading| heading.to_lowercase() == wanted.trim().to_lowercase());
        return found.with_context(|| format!("no column is headed {wanted:?}; there are {headings:?}"));
    }
    let is_numeric =
        |column: &usize| rows.iter().any(|row| row.cells.get(*column).is_some_and(|cell| cells::is_number(cell)));
    let widest = rows.iter().max_by_key(|row| row.cells.len()).context("it has no rows")?;
    let numeric: Vec<_> = (0..widest.cells.len()).filter(is_numeric).collect();
    match numeric[..] {
        [] => bail!("it has no column of numbers"),
        [only] | [0, only] => Ok(only),
        _ => bail!("line {} has several columns of numbers; choose one of {headings:?} with --column", widest.line),
    }
}

/// The seconds from each row to the next. A clock is read without its date, which is spelt too many ways.
fn steps(rows: &[Row], times: &[f64], is_clock: bool) -> Result<Vec<f64>> {
    // Unix time in milliseconds, a spreadsheet's days since 1900, or else seconds.
    let is_days = (30_000.0..80_000.0).contains(&times[0]) && times[1] - times[0] < 0.9;
    let unit = if times[0] > 1e11 {
        1e-3
    } else if is_days && !is_clock {
        86_400.0
    } else {
        1.0
    };
    let mut steps = Vec::new();
    for (row, [before, time]) in rows[1..].iter().zip(times.array_windows()) {
        let step = if is_clock { (time - before + 43_200.0).rem_euclid(86_400.0) - 43_200.0 } else { time - before };
        ensure!(
            step > 0.0,
            "line {}: its time is not after the one before; sort the rows by time, or pass --step",
            row.line
        );
        steps.push(if unit > 1.0 { (step * unit).round().max(1.0) } else { step * unit });
    }
    steps.extend(steps.last().copied());
    Ok(steps)
}

/// The messages that arrive in each second.
pub(crate) fn per_second(rates: &[(f64, f64)]) -> Result<Vec<f64>> {
    let span: f64 = rates.iter().map(|(_, seconds)| seconds).sum();
    ensure!(span <= SECONDS_MAX, "the arrivals last {span:.0} s, and the limit is {SECONDS_MAX} s");
    ensure!(span > 0.0, "the step must be above 0");
    let mut arrivals = vec![0.0; (span - 1e-6).ceil().max(1.0) as usize];
    let mut now = 0.0_f64;
    for (rate, seconds) in rates {
        let end = now + seconds;
        for (second, count) in arrivals.iter_mut().enumerate().take(end.ceil() as usize).skip(now as usize) {
            *count += rate * (end.min(second as f64 + 1.0) - now.max(second as f64));
        }
        now = end;
    }
    Ok(arrivals)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exports_read_alike() {
        for text in [
            "time,rate\n0,800\n15,1200.5\n",
            "Orders, week 3\r\n\r\nTIME;Rate\r\n31.01.2026 23:59:45;800\r\n;\r\n01.02.2026 00:00:00;1.200,5\r\n",
            "sep=,\n\"Time\",\"rate\"\n1769860800000,800 req/s\n1769860815000,1.2005 K req/s\n",
            "rate,time\n800,12:00:00\n1200.5,12:00:15\n",
            "time,rate\n46053.5,800\n46053.500174,1200.5\n",
            "1/31/2026 11:59:45 AM\t800\n1/31/2026 12:00:00 PM\t1,200.5\n",
            "2026-01-31T12:00:00Z,800\n2026-01-31T12:00:15Z,\"1200,5\"\n",
        ] {
            assert_eq!(read(text, &Layout::default()).unwrap(), [(800.0, 15.0), (1200.5, 15.0)], "{text}");
        }
    }

    #[test]
    fn doubts_name_their_line() {
        for text in [
            "t,r\n\n12:00,n/a\n12:01,5",
            "t;r\n0;5\n1;1.200",
            "t,r\n0,5\n1,-3",
            "t,r\n0,5\n1,NaN",
            "t,r\n1,5\n0,6",
            "t,r\n\n0,5,6",
        ] {
            assert!(format!("{:#}", read(text, &Layout::default()).unwrap_err()).contains("line 3"), "{text}");
        }
    }

    #[test]
    fn scrambled_text_never_panics() {
        let pieces = ["1", "20", ",", ";", "\n", ".", ":", "\"", " ", "é", "k", "\t", "PM"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..std::env::var("FUZZ_ROUNDS").map_or(5000, |rounds| rounds.parse().unwrap()) {
            let text: String = (0..random.usize(..24)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Ok(rates) = read(&text, &Layout::default()) {
                assert!(rates.iter().all(|(rate, seconds)| rate.is_finite() && *seconds > 0.0), "{text:?}");
            }
        }
    }
}
