//! Figures and names as people read them.

use freshq_protocol::QUEUE_MODE;

/// Three digits of a number, as in `12.3k`.
pub fn amount(value: f64) -> String {
    let (scale, suffix) = match value {
        1e9.. => (1e9, "G"),
        1e6.. => (1e6, "M"),
        1e4.. => (1e3, "k"),
        _ => (1.0, ""),
    };
    let scaled = value / scale;
    let precision = match scaled {
        ..10.0 => 100.0,
        ..100.0 => 10.0,
        _ => 1.0,
    };
    format!("{}{suffix}", (scaled * precision).round() / precision)
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        0.0 => "0 s".to_owned(),
        ..0.1 => format!("{} ms", amount(seconds * 1e3)),
        ..120.0 => format!("{} s", amount(seconds)),
        ..7200.0 => format!("{} min", amount(seconds / 60.0)),
        ..172_800.0 => format!("{} h", amount(seconds / 3600.0)),
        _ => format!("{} days", amount(seconds / 86_400.0)),
    }
}

/// It rounds down, so only all is 100%.
pub fn share(share: f64) -> String {
    format!("{:.1}%", (1000.0 * share).floor() / 10.0)
}

/// Such as `1 worker` or `1,200 workers`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", with_commas(number), if number == 1 { "" } else { "s" })
}

pub fn with_commas(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub fn group_name(name: &str) -> &str {
    if name == QUEUE_MODE { "(queue mode)" } else { name }
}

/// Names a group within a sentence.
pub fn the_group(name: &str) -> String {
    if name == QUEUE_MODE { "queue mode".to_owned() } else { format!("group {name:?}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_time_is_not_rounded_to_nothing() {
        assert_eq!([0.0, 0.04, 4.96, 360.0].map(duration), ["0 s", "40 ms", "4.96 s", "6 min"]);
        assert_eq!([1, 1200].map(|number| counted(number, "worker")), ["1 worker", "1,200 workers"]);
    }
}
