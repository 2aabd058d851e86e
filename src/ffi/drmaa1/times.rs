//! The ways in which DRMAA 1.0 clients write moments and durations.

use drmaa_core::job::options::values::number;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ZonedDateTime};

/// Seconds from `[[h:]m:]s`, in which any field may pass 59.
pub fn duration(text: &str, two_fields_are_hours: bool) -> Option<u64> {
    let fields: Vec<u32> = text.trim().split(':').map(number).collect::<Option<_>>()?;
    let seconds = fields.iter().take(3).fold(0, |sum, field| sum * 60 + u64::from(*field));
    match fields.len() {
        2 if two_fields_are_hours => Some(seconds * 60),
        ..=3 => Some(seconds),
        _ => None,
    }
}

/// Seconds since the epoch, from the standard's form, ISO 8601, or the number itself.
pub fn moment(text: &str, now: &ZonedDateTime) -> Option<i64> {
    let text = text.trim();
    let epoch = || number(text).and_then(|seconds| Timestamp::from_second(seconds).ok());
    let local =
        || Some(text.parse::<DateTime>().ok()?.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp());
    Some(
        epoch()
            .or_else(|| standard(text, now))
            .or_else(|| text.parse().ok())
            .or_else(local)?
            .as_second()
            .max(0),
    )
}

/// `[[[[CC]YY/]MM/]DD] hh:mm[:ss] [{-|+}UU:uu]`. With fields missing, it is the next moment that matches. As in
/// slurm-drmaa, the date may have dashes and end in `T`, and the zone may be `Z` or whole hours.
fn standard(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let date = text.split_once(':')?.0.trim_end_matches(|c: char| c.is_ascii_digit());
    let zone_text = text[date.len()..].trim_start_matches(|c: char| c.is_ascii_digit() || c == ':');
    let clock = &text[date.len()..text.len() - zone_text.len()];
    let zone = match zone_text.trim() {
        "" => now.time_zone().clone(),
        "Z" => TimeZone::UTC,
        offset => TimeZone::fixed(utc_offset(offset)?),
    };
    let (time, seconds) = match clock.split(':').map(number).collect::<Option<Vec<i8>>>()?[..] {
        [24, 0] | [24, 0, 0] => (Time::constant(23, 59, 0, 0), 60),
        [hour, minute] => (Time::new(hour, minute, 0, 0).ok()?, 0),
        [hour, minute, seconds @ ..=61] => (Time::new(hour, minute, 0, 0).ok()?, seconds),
        _ => return None,
    };
    let at = |date: Date| {
        let minute = date.to_datetime(time).to_zoned_datetime(zone.clone()).ok()?.timestamp();
        Timestamp::from_second(minute.as_second() + i64::from(seconds)).ok()
    };
    let today = now.with_time_zone(zone.clone()).date();
    let next = |matches: &dyn Fn(&Date) -> bool| {
        // The 29th of February can be eight years off.
        let days = today.series(jiff::Span::new().days(1)).take(8 * 366).filter(matches);
        // The current minute still counts where no seconds are given, or "now" would mean tomorrow.
        let slack = if clock.matches(':').count() == 1 { 59 } else { 0 };
        days.filter_map(at).find(|moment| moment.as_second() + slack >= now.timestamp().as_second())
    };
    match date.trim().trim_end_matches('T').trim_end().split(['/', '-']).collect::<Vec<_>>()[..] {
        [""] => next(&|_| true),
        [day] => number(day).and_then(|day: i8| next(&|date| date.day() == day)),
        [month, day] => number(month)
            .zip(number(day))
            .and_then(|wanted: (i8, i8)| next(&|date| (date.month(), date.day()) == wanted)),
        [year, month, day] => {
            let century = match year.len() {
                2 => today.year() / 100 * 100,
                4 => 0,
                _ => return None,
            };
            at(Date::new(century + number::<i16>(year)?, number(month)?, number(day)?).ok()?)
        }
        _ => None,
    }
}

fn utc_offset(text: &str) -> Option<Offset> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (hours, minutes) = (digits.split_once(':'))
        .or(digits.split_at_checked(2).filter(|_| digits.len() == 4))
        .unwrap_or((digits, "0"));
    let (hours, minutes) = (
        number::<u8>(hours).filter(|hours| *hours <= 14)?,
        number::<u8>(minutes).filter(|minutes| *minutes < 60)?,
    );
    let seconds = i32::from(hours) * 3600 + i32::from(minutes) * 60;
    Offset::from_seconds(if text.starts_with('-') { -seconds } else { seconds }).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        assert_eq!(["9000", "150:0", "2:30:0"].map(|text| duration(text, false)), [Some(9000); 3]);
        assert_eq!(["5400", "1:30", "1:30:0"].map(|text| duration(text, true)), [Some(5400); 3]);
        assert_eq!(["", "1:2:3:4", "-1", "1.5"].map(|text| duration(text, false)), [None; 4]);
    }

    #[test]
    fn moments() {
        let now = "2030-01-31T11:00:30Z"
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned_datetime(TimeZone::fixed(jiff::tz::offset(1)));
        for (text, utc) in [
            ("13:00", "2030-01-31T12:00:00Z"),
            ("12:00", "2030-01-31T11:00:00Z"),
            ("12:00:00", "2030-02-01T11:00:00Z"),
            ("10:00 -02:30", "2030-01-31T12:30:00Z"),
            ("30 00:00:61", "2030-03-29T23:01:01Z"),
            ("02/29 8:05", "2032-02-29T07:05:00Z"),
            ("29/12/01 00:00 +00:00", "2029-12-01T00:00:00Z"),
            ("2031/06/07 08:09:10+01:00", "2031-06-07T07:09:10Z"),
            ("2031-01-02T03:04:05Z", "2031-01-02T03:04:05Z"),
            ("2031-01-02 03:04", "2031-01-02T02:04:00Z"),
            ("31-6-7T8:09 +2", "2031-06-07T06:09:00Z"),
            ("06-07 08:09Z", "2030-06-07T08:09:00Z"),
            ("2031-01-02T03:04:05+0130", "2031-01-02T01:34:05Z"),
            ("2031/06/07 24:00Z", "2031-06-08T00:00:00Z"),
            ("2031/06/07 08:09 -0130", "2031-06-07T09:39:00Z"),
            ("1900000000", "2030-03-17T17:46:40Z"),
        ] {
            assert_eq!(moment(text, &now), Some(utc.parse::<Timestamp>().unwrap().as_second()), "{text}");
        }
        for text in [
            "soon",
            "24:01",
            "12:60",
            "12:00:62",
            "32 12:00",
            "02/30 12:00",
            "12:00 +15",
            "1/2/3/4 12:00",
            "+",
            "é-é",
        ] {
            assert_eq!(moment(text, &now), None, "{text}");
        }
    }
}
