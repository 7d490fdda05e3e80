//! Amounts as people type them.

use std::time::Duration;

/// `50k`, `2.5M`, `1_000` or `10,000`, with or without `/s`. Never negative.
pub(crate) fn amount(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches("/s").trim_end();
    let scale = match number.chars().last() {
        Some('k' | 'K') => 1e3,
        Some('M') => 1e6,
        Some('G' | 'B') => 1e9,
        _ => 1.0,
    };
    let digits = if scale > 1.0 { number[..number.len() - 1].trim_end() } else { number };
    let whole = digits.split('.').next().unwrap_or_default();
    let is_grouped = whole.split(',').skip(1).all(|group| group.len() == 3);
    let value = digits.replace([',', '_'], "").parse::<f64>().ok().filter(|_| is_grouped).map(|value| value * scale);
    value
        .filter(|value| (0.0..=1e15).contains(value))
        .ok_or_else(|| format!("{text:?} is not an amount such as 800, 50k or 2.5M"))
}

pub(crate) fn positive(text: &str) -> Result<f64, String> {
    amount(text).and_then(|value| if value >= 1e-6 { Ok(value) } else { Err("must be above 0".to_owned()) })
}

pub(crate) fn count(text: &str) -> Result<u64, String> {
    let value = positive(text)?;
    if (value - value.round()).abs() < 1e-6 && value > 0.5 {
        Ok(value.round() as u64)
    } else {
        Err("must be a whole number".to_owned())
    }
}

/// `500ms`, `2.5s` or `7d`. A bare number is seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let bare = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration =
        bare.or_else(|| humantime::parse_duration(text.trim()).ok()).filter(|duration| duration.as_secs() < 1 << 32);
    duration.ok_or_else(|| format!("{text:?} is not a duration such as 500ms, 5s or 7d"))
}

/// A duration for an option that counts seconds.
pub(crate) fn whole_seconds(text: &str) -> Result<u64, String> {
    let duration = duration(text)?;
    if duration.subsec_nanos() == 0 { Ok(duration.as_secs()) } else { Err("must be whole seconds".to_owned()) }
}

pub(crate) fn whole_millis(text: &str) -> Result<u64, String> {
    let micros = (duration(text)?.as_secs_f64() * 1e6).round() as u64;
    if micros.is_multiple_of(1000) { Ok(micros / 1000) } else { Err("must be whole milliseconds".to_owned()) }
}

/// `512MB` or `2TiB`.
pub(crate) fn bytes(text: &str) -> Result<u64, String> {
    text.trim()
        .parse()
        .map(|bytesize::ByteSize(bytes)| bytes)
        .map_err(|_| format!("{text:?} is not a size such as 512MB"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_read_as_typed() {
        assert_eq!(["50k", "2.5M", "10,000", "1_000/s"].map(|text| amount(text).unwrap()), [5e4, 2.5e6, 1e4, 1e3]);
        assert_eq!(["7d", "2.5s", "3"].map(|text| duration(text).unwrap().as_secs_f64()), [604_800.0, 2.5, 3.0]);
        assert_eq!(bytes("512MB"), Ok(512_000_000));
        assert!(["", "-1", "NaN", "inf", "2,5", "5x", "k"].iter().all(|text| amount(text).is_err()));
    }
}
