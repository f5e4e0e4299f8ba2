//! Durations as Go writes them, sizes and transfer rates.

use std::time::Duration;

/// Far beyond any experiment, and small enough that sums of durations cannot overflow a clock.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    #[error("`{0}` has no unit; write `{0}s` or `{0}ms`")]
    BareNumber(String),
    #[error("`{0}` is not a duration; write one like `250ms`, `10s` or `1m30s` (units: ns, us, ms, s, m, h)")]
    NotADuration(String),
    #[error("`{0}` is longer than a year")]
    TooLong(String),
    #[error("`{0}` is not a rate; write one like `64KiB/s` or `1MiB/s` (units: B, kB, KiB, MB, MiB, GB, GiB)")]
    NotARate(String),
    #[error("`{0}` is not a size; write one like `64KiB` or `100MiB` (units: B, kB, KiB, MB, MiB, GB, GiB)")]
    NotASize(String),
}

/// Splits off a leading decimal number.
fn number(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, text[end..].trim_start()))
}

pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    let malformed = || UnitError::NotADuration(text.into());
    let mut rest = text.trim();
    if number(rest).ok_or_else(malformed)?.1.is_empty() {
        return Err(UnitError::BareNumber(rest.into()));
    }
    let mut nanos = 0.0;
    while !rest.is_empty() {
        let (amount, tail) = number(rest).ok_or_else(malformed)?;
        let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return Err(malformed()),
        };
        nanos += amount * scale;
        rest = tail.trim_start();
    }
    let duration = Duration::from_nanos(nanos.round() as u64);
    if duration > LONGEST { Err(UnitError::TooLong(text.into())) } else { Ok(duration) }
}

/// The form that [`parse_duration`] reads, such as `1m30s`.
pub fn show_duration(duration: Duration) -> String {
    if duration.is_zero() {
        return "0s".into();
    }
    if duration < Duration::from_secs(1) {
        return format!("{}ms", duration.as_nanos() as f64 / 1e6);
    }
    let whole = duration.as_secs();
    let seconds = Duration::new(whole % 60, duration.subsec_nanos()).as_nanos() as f64 / 1e9;
    let parts = [((whole / 3600) as f64, "h"), ((whole / 60 % 60) as f64, "m"), (seconds, "s")];
    parts.iter().filter(|(amount, _)| *amount > 0.0).map(|(amount, unit)| format!("{amount}{unit}")).collect()
}

const SIZES: [(&str, u64); 8] = [
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("kB", 1000),
    ("KB", 1000),
    ("B", 1),
];

/// Bytes, at least 1. Case matters, since `Mb` would be bits.
pub fn parse_size(text: &str) -> Result<u64, UnitError> {
    let parsed = number(text.trim()).and_then(|(amount, unit)| {
        let (_, scale) = SIZES.iter().find(|(name, _)| *name == unit)?;
        Some((amount * *scale as f64) as u64)
    });
    parsed.filter(|size| *size > 0).ok_or_else(|| UnitError::NotASize(text.into()))
}

pub fn show_size(bytes: u64) -> String {
    let (name, scale) = SIZES.iter().find(|(_, scale)| bytes.is_multiple_of(*scale)).unwrap_or(&("B", 1));
    format!("{}{name}", bytes / scale)
}

/// Bytes a second.
pub fn parse_rate(text: &str) -> Result<u64, UnitError> {
    text.trim()
        .strip_suffix("/s")
        .and_then(|size| parse_size(size).ok())
        .ok_or_else(|| UnitError::NotARate(text.into()))
}

pub fn show_rate(bytes_per_second: u64) -> String {
    format!("{}/s", show_size(bytes_per_second))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_print_like_go() {
        for (text, millis) in [("250ms", 250), ("1m30s", 90_000), ("1.5s", 1500), ("2h", 7_200_000), ("0s", 0)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)));
            assert_eq!(show_duration(Duration::from_millis(millis)), text);
        }
        assert_eq!(parse_duration("10 ms"), Ok(Duration::from_millis(10)));
    }

    #[test]
    fn what_is_not_a_duration_is_refused() {
        assert_eq!(parse_duration("10"), Err(UnitError::BareNumber("10".into())));
        assert!(matches!(parse_duration("99999999999999999999999h"), Err(UnitError::TooLong(_))));
        for text in ["", "-1s", "1d", "s", "1m30", "1..2s", "1,5s", "NaNs"] {
            assert!(matches!(parse_duration(text), Err(UnitError::NotADuration(_))), "{text}");
        }
    }

    #[test]
    fn rates_are_bytes_and_never_bits() {
        assert_eq!(parse_rate("1MiB/s"), Ok(1 << 20));
        assert_eq!(parse_rate("1.5kB/s"), Ok(1500));
        assert_eq!(show_rate(64 << 10), "64KiB/s");
        for text in ["1Mb/s", "1MiB", "0B/s", "100"] {
            assert!(parse_rate(text).is_err(), "{text}");
        }
    }
}
