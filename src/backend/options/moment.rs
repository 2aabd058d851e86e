//! The moments that `--begin` and `--deadline` take.

use jiff::civil::{Date, DateTime, Time};
use jiff::{ToSpan, ZonedDateTime};

use super::values;

/// [`parse`] as of now.
pub fn read(text: &str) -> Option<i64> {
    // This form needs no time zone, which is slow to look up.
    values::epoch(text).or_else(|| parse(text, &ZonedDateTime::now()))
}

/// Seconds since the epoch, for `now[+N[unit]]`, `HH:MM[:SS]`, `YYYY-MM-DD[THH:MM[:SS]]`, `MM/DD/YY`, and
/// words such as `tomorrow`. A time of day that has passed means the next one.
pub fn parse(text: &str, now: &ZonedDateTime) -> Option<i64> {
    let text = text.to_ascii_lowercase();
    if let Some(offset) = text.strip_prefix("now") {
        return now.timestamp().as_second().checked_add(seconds(offset)?);
    }
    if text.starts_with("uts") {
        return values::epoch(&text);
    }
    let civil = match (text.as_str(), time_of_day(&text)) {
        ("today", _) => now.date().into(),
        ("tomorrow", _) => now.date().tomorrow().ok()?.into(),
        (_, Some(time)) if time < now.time() => now.date().to_datetime(time).checked_add(1.day()).ok()?,
        (_, Some(time)) => now.date().to_datetime(time),
        _ => text.parse::<DateTime>().or_else(|_| Date::strptime("%m/%d/%y", &text).map(Into::into)).ok()?,
    };
    Some(civil.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp().as_second())
}

fn time_of_day(text: &str) -> Option<Time> {
    let named = [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
    if let Some((_, hour)) = named.iter().find(|(name, _)| *name == text) {
        return Time::new(*hour, 0, 0, 0).ok();
    }
    ["%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p"].iter().find_map(|form| Time::strptime(form, text).ok())
}

fn seconds(offset: &str) -> Option<i64> {
    if offset.is_empty() {
        return Some(0);
    }
    let (sign, offset) =
        offset.strip_prefix('-').map(|rest| (-1, rest)).or(offset.strip_prefix('+').map(|rest| (1, rest)))?;
    let (count, unit) = offset.split_at(offset.find(|c: char| !c.is_ascii_digit()).unwrap_or(offset.len()));
    let unit = match unit.strip_suffix('s').unwrap_or(unit) {
        "" | "second" => 1,
        "minute" => 60,
        "hour" => 3600,
        "day" => 86_400,
        "week" => 7 * 86_400,
        _ => return None,
    };
    Some(sign * unit * i64::from(values::number::<u32>(count)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms() {
        let now = "2030-01-02T13:00:00Z"
            .parse::<jiff::Timestamp>()
            .unwrap()
            .to_zoned_datetime(jiff::tz::TimeZone::UTC);
        let hours =
            |text| parse(text, &now).map(|moment| (moment - now.timestamp().as_second()) as f64 / 3600.0);
        for (text, expected) in [
            ("now", 0.0),
            ("now+1800", 0.5),
            ("NOW+2hours", 2.0),
            ("14:30", 1.5),
            ("2:30PM", 1.5),
            ("noon", 23.0),
            ("tomorrow", 11.0),
            ("2030-01-03", 11.0),
            ("01/03/30", 11.0),
            ("2030-01-02T15:00", 2.0),
        ] {
            assert_eq!(hours(text), Some(expected), "{text}");
        }
        assert_eq!(["", "soon", "now+", "now+1year", "25:00", "2030-13-01", "utsx"].map(hours), [None; 7]);
    }
}
