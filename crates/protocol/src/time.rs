use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::{Timestamp, civil, tz::Offset};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An instant, in microseconds since 1970. Written as ISO 8601 in UTC; `{:.6}` shows all its digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

impl Time {
    pub const EPOCH: Self = Self(0);

    /// Moves by `seconds`, which may be negative.
    pub fn plus(self, seconds: f64) -> Self {
        Self(self.0.saturating_add((seconds * 1e6) as i64))
    }

    /// Seconds from `earlier` to this instant; never negative.
    pub fn since(self, earlier: Self) -> f64 {
        self.0.saturating_sub(earlier.0).max(0) as f64 / 1e6
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |span| span.as_micros() as i64))
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        Self::UNIX_EPOCH + Duration::from_micros(time.0.max(0) as u64)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(3);
        write!(f, "{:.digits$}", Timestamp::from_microsecond(self.0).unwrap_or(Timestamp::MAX))
    }
}

impl FromStr for Time {
    type Err = String;

    /// A time without a zone is in UTC.
    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<Timestamp>()
            .or_else(|_| Offset::UTC.to_timestamp(text.parse::<civil::DateTime>()?))
            .map(|time| Self(time.as_microsecond().max(0)))
            .map_err(|_| "expected an ISO 8601 time such as 2026-01-31T12:00:00Z".to_owned())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl schemars::JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "format": "date-time"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_any_zone_and_writes_utc() {
        for text in ["2026-01-31T17:30:00.25+05:30", "2026-01-31T12:00:00.25Z", "2026-01-31 12:00:00.25"] {
            let time: Time = text.parse().unwrap();
            assert_eq!(time.to_string(), "2026-01-31T12:00:00.250Z");
            assert_eq!(format!("{time:.6}"), "2026-01-31T12:00:00.250000Z");
        }
        assert!("yesterday".parse::<Time>().is_err());
    }
}
