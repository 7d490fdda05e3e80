//! When a schedule ticks.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use freshq_protocol::Time;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::error::{Error, Result};

const LONGEST_CRON_BYTES: usize = 1000;

/// A cron expression in a time zone.
pub(crate) struct Calendar {
    cron: Cron,
    zone: TimeZone,
}

impl Calendar {
    /// The error names the field at fault.
    pub(crate) fn new(cron: &str, timezone: &str) -> Result<Self> {
        if cron.len() > LONGEST_CRON_BYTES {
            return Err(Error::Invalid(format!("cron: is longer than the limit of {LONGEST_CRON_BYTES} bytes")));
        }
        // `All` makes a time that daylight saving skips or repeats tick once, whatever the expression.
        let parser =
            CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed).fixed_time_rule(FixedTimeRule::All);
        let cron = parser.sloppy_ranges(true).build().parse(cron).map_err(|error| {
            let forms = "five fields, or six with seconds first, or a name such as @daily";
            Error::Invalid(format!(
                "cron: {cron:?} is not valid ({}). It takes {forms}",
                error.to_string().trim_end_matches('.')
            ))
        })?;
        let zone = TimeZone::get(timezone).ok().filter(|zone| !zone.is_unknown());
        let zone =
            zone.ok_or_else(|| Error::Invalid(format!("timezone: {timezone:?} is not a zone such as Europe/Rome")))?;
        Ok(Self { cron, zone })
    }

    pub(crate) fn next_after(&self, time: Time) -> Result<Time> {
        let never = || Error::Invalid(format!("cron: {:?} can never fire", self.cron.as_str()));
        let whole_second = Timestamp::from_second(time.0.div_euclid(1_000_000)).map_err(|_| never())?;
        let next = self.cron.find_next_occurrence(&whole_second.to_zoned_datetime(self.zone.clone()), false);
        Ok(Time(next.map_err(|_| never())?.timestamp().as_microsecond()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(cron: &str, zone: &str, after: &str, count: usize) -> Vec<String> {
        let calendar = Calendar::new(cron, zone).unwrap();
        let times = std::iter::successors(after.parse().ok(), |time| calendar.next_after(*time).ok());
        times.skip(1).take(count).map(|time| format!("{time:.0}")).collect()
    }

    #[test]
    fn it_takes_five_fields_or_six_or_a_name() {
        let after = "2026-01-30T12:00:00.5Z";
        assert_eq!(ticks("0 3 * * MON", "UTC", after, 1), ["2026-02-02T03:00:00Z"]);
        assert_eq!(ticks("* * * * * *", "UTC", after, 2), ["2026-01-30T12:00:01Z", "2026-01-30T12:00:02Z"]);
        assert_eq!(ticks("@daily", "asia/kolkata", after, 1), ["2026-01-30T18:30:00Z"]);
        assert_eq!(ticks("0 0 29 2 *", "UTC", after, 1), ["2028-02-29T00:00:00Z"]);
        assert_eq!(ticks(" 5/20  * * * * ", "UTC", after, 2), ["2026-01-30T12:05:00Z", "2026-01-30T12:25:00Z"]);
    }

    #[test]
    fn a_time_that_is_skipped_ticks_once_just_after_the_gap() {
        // Rome goes from 02:00 to 03:00 at 01:00 UTC.
        let before = "2026-03-29T00:00:00Z";
        assert_eq!(ticks("30 2 * * *", "Europe/Rome", before, 2), ["2026-03-29T01:00:00Z", "2026-03-30T00:30:00Z"]);
        let half_hourly = ["2026-03-29T00:30:00Z", "2026-03-29T01:00:00Z", "2026-03-29T01:30:00Z"];
        assert_eq!(ticks("*/30 * * * *", "Europe/Rome", before, 3), half_hourly);
    }

    #[test]
    fn a_time_that_is_repeated_ticks_once() {
        // Rome goes from 03:00 back to 02:00 at 01:00 UTC.
        let nightly = ["2026-10-25T00:30:00Z", "2026-10-26T01:30:00Z"];
        assert_eq!(ticks("30 2 * * *", "Europe/Rome", "2026-10-25T00:00:00Z", 2), nightly);
        assert_eq!(ticks("30 2 * * *", "Europe/Rome", "2026-10-25T01:10:00Z", 1), nightly[1..]);
    }

    #[test]
    fn a_bad_field_is_named() {
        let error =
            |cron, zone| Calendar::new(cron, zone).and_then(|one| one.next_after(Time(0))).unwrap_err().to_string();
        for cron in ["61 * * * *", "* * *", "0 0 31 2 *", "* * * * * * 2030", "@reboot", "", "*/0 * * * *", "é * * * *"]
        {
            assert!(error(cron, "UTC").starts_with("cron: "), "{cron}");
        }
        for zone in ["Mars/Olympus", "", "../../etc/passwd", "Etc/Unknown"] {
            assert!(error("@daily", zone).starts_with("timezone: "), "{zone}");
        }
    }
}
