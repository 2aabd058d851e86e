//! The moments that `--begin` and `--deadline` take.

use jiff::civil::{Date, DateTime, Time};
use jiff::{ToSpan, ZonedDateTime};

use super::values;

/// [`parse`] as of now.
pub fn read(text: &str) -> Option<i64> {
    // This form needs no time zone, which is slow to look up.
    values::epoch(text).or_else(|| parse(text, &ZonedDateTime::now()))
}

/// Seconds since the epoch, for `now[+N[unit]]`, `HH:MM[:SS]`, `YYYY-MM-DD[THH:MM[:SS]]`, `MM/DD[/YY][-HH:MM[:SS]]`
/// and words such as `tomorrow`. A time of day that has passed means the next one.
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
        _ => month_first(&text, now.datetime()).or_else(|| text.parse().ok())?,
    };
    Some(civil.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp().as_second())
}

/// The date's fields may also have dots or nothing between them. Without a year, it is the next such moment.
fn month_first(text: &str, now: DateTime) -> Option<DateTime> {
    let (date, time) = text.split_once('-').unwrap_or((text, "00:00"));
    let fields: Vec<&str> = match date.len() {
        _ if date.contains(['/', '.']) => date.split(['/', '.']).collect(),
        4 | 6 => (0..date.len()).step_by(2).map(|at| date.get(at..at + 2)).collect::<Option<_>>()?,
        _ => return None,
    };
    let at = |year, month, day| Some(Date::new(year, month, day).ok()?.to_datetime(time_of_day(time)?));
    match fields.into_iter().map(values::number).collect::<Option<Vec<i8>>>()?[..] {
        [month, day, year @ ..100] => at(2000 + i16::from(year), month, day),
        [month, day] => {
            (0..=8).filter_map(|years| at(now.year() + years, month, day)).find(|moment| *moment > now)
        }
        _ => None,
    }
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
            ("010330", 11.0),
            ("1.3", 11.0),
            ("01/02-14:30", 1.5),
            ("0102", 364.0 * 24.0 + 11.0),
            ("2030-01-02T15:00", 2.0),
        ] {
            assert_eq!(hours(text), Some(expected), "{text}");
        }
        assert_eq!(["", "soon", "now+", "now+1year", "25:00", "2030-13-01", "utsx"].map(hours), [None; 7]);
    }
}
