//! Times, durations and pairs, as users write them in flags.

use jiff::Timestamp;

/// Read as milliseconds, these are in January to April 1970.
const SECONDS_OF_OUR_TIME: std::ops::Range<i64> = 1_000_000_000..10_000_000_000;

/// RFC 3339 or Unix milliseconds, as the latter.
pub(super) fn time_ms(text: &str) -> Result<i64, String> {
    match text.parse() {
        Ok(number) if SECONDS_OF_OUR_TIME.contains(&number) => {
            Err(format!("that looks like seconds; write milliseconds, as in {number}000"))
        }
        Ok(number) => Ok(number),
        Err(_) => text.parse().map(Timestamp::as_millisecond).map_err(|_| {
            "write a time with its offset, such as 2030-01-31T09:00:00Z, or Unix milliseconds".to_owned()
        }),
    }
}

/// A time, or a duration for that long ago.
pub(super) fn past_time_ms(text: &str) -> Result<i64, String> {
    match duration_ms(text) {
        Ok(ago_ms @ 1..) => Ok(Timestamp::now().as_millisecond().saturating_sub_unsigned(ago_ms).max(0)),
        _ => time_ms(text).map_err(|fix| fix + ", or how long ago, such as 10m"),
    }
}

pub(super) fn duration_ms(text: &str) -> Result<u64, String> {
    let duration =
        humantime::parse_duration(text).ok().and_then(|duration| duration.as_millis().try_into().ok());
    duration.ok_or_else(|| "write a number with its unit, such as 500ms, 30s, 10m, 2h or 7d".to_owned())
}

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err("write NAME=VALUE"),
    }
}

/// What stands between a key and its value. A tab is hard to type, so `\t` means one.
pub(super) fn separator(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("a separator has at least one character"),
        r"\t" => Ok("\t".to_owned()),
        _ => Ok(text.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_could_mean_two_things_is_refused() {
        assert_eq!(time_ms("2030-01-01T01:00:00+01:00"), Ok(1_893_456_000_000));
        assert_eq!(time_ms("1893456000000"), Ok(1_893_456_000_000));
        assert!(time_ms("1893456000").unwrap_err().contains("1893456000000"));
        assert!(time_ms("2030-01-01T01:00:00").is_err() && duration_ms("10").is_err());
        assert_eq!(past_time_ms("0"), Ok(0));
    }
}
