//! The forms that `sbatch` gives to numbers, sizes and times. Each reader gives `None` for anything else.

/// Plain decimal digits.
pub fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

/// The first number, the last and the step of `3`, `3-9` or `3-9:2`.
pub fn range(text: &str) -> Option<(u32, u32, u32)> {
    let (span, step) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = span.split_once('-').unwrap_or((span, span));
    Some((number(first.trim())?, number(last.trim())?, number(step.trim())?))
}

/// A size with an optional unit, K to T. Kilobytes round up.
pub fn megabytes(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let size: u64 = number(digits)?;
    match unit.to_ascii_uppercase().as_str() {
        "K" | "KB" => Some(size.div_ceil(1024)),
        "" | "M" | "MB" => Some(size),
        "G" | "GB" => size.checked_mul(1 << 10),
        "T" | "TB" => size.checked_mul(1 << 20),
        _ => None,
    }
}

/// A size as Slurm prints it, such as `1.50G`.
pub fn printed_megabytes(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let power = ["", "M", "G", "T", "P"].iter().position(|unit| *unit == &text[digits.len()..])?;
    Some((digits.parse::<f64>().ok()? * 1024f64.powi(power.saturating_sub(1) as i32)) as u64)
}

/// A time limit in seconds: `m`, `m:s`, `h:m:s`, `d-h`, `d-h:m` or `d-h:m:s`. No limit is `Some(None)`.
pub fn time_limit(text: &str) -> Option<Option<u64>> {
    if ["infinite", "unlimited", "-1"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
        return Some(None);
    }
    let field = |text| number::<u32>(text).map(u64::from);
    let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let fields: Vec<u64> = clock.split(':').map(field).collect::<Option<_>>()?;
    let units: &[u64] = match (days, fields.len()) {
        (None, 1 | 2) => &[60, 1],
        (_, ..=3) => &[3600, 60, 1],
        _ => return None,
    };
    let seconds = days.map_or(Some(0), field)? * 86_400
        + fields.iter().zip(units).map(|(n, unit)| n * unit).sum::<u64>();
    Some((seconds > 0).then_some(seconds))
}

/// A moment written as `uts` and seconds since the epoch.
pub fn epoch(text: &str) -> Option<i64> {
    number(text.strip_prefix("uts")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        assert_eq!(["2G", "250m", "1025K", "7", "1TB"].map(megabytes), [2048, 250, 2, 7, 1 << 20].map(Some));
        assert_eq!(["lots", "", "-1", "1.5G", "99999999999999999T"].map(megabytes), [None; 5]);
        assert_eq!(
            ["1.50G", "20", "1P", "1X"].map(printed_megabytes),
            [Some(1536), Some(20), Some(1 << 30), None]
        );
    }

    #[test]
    fn times() {
        let read =
            ["90", "1:30", "1:00:01", "1-2", "1-2:03", "1-0:0:4"].map(|text| time_limit(text).unwrap());
        assert_eq!(read, [5400, 90, 3601, 93_600, 93_780, 86_404].map(Some));
        assert_eq!(["0", "UNLIMITED"].map(time_limit), [Some(None); 2]);
        assert_eq!(["", "1:2:3:4", "x", "1-", "-5"].map(time_limit), [None; 5]);
    }
}
