//! What a record's headers and its topic's settings say about when it is due and when it expires.

use std::time::Duration;

use pheme_delay::{Millis, due_at, expires_at};

use super::limits::{DELAY_MAX_MS, ID_MAX_BYTES};
use super::{is_expired, millis};
use crate::Timestamp;
use crate::batch::{OWN_HEADER_PREFIX, RecordHeader};

/// Holds a message for this many milliseconds from its arrival.
pub const DELAY_HEADER: &str = "pheme-delay-ms";
/// Holds a message until this time, in Unix milliseconds or RFC 3339.
pub const DELIVER_AT_HEADER: &str = "pheme-deliver-at";
/// Gives a message a lifetime of this many milliseconds from its timestamp.
pub const TTL_HEADER: &str = "pheme-ttl-ms";
/// Names a held message, so that it can be cancelled or moved.
pub const ID_HEADER: &str = "pheme-id";

/// As milliseconds these are before 1974, and as seconds they are from 2001 on.
const LIKELY_SECONDS: std::ops::Range<i64> = 1_000_000_000..100_000_000_000;

/// Why a message's timing is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimingError {
    /// The header cannot have that value.
    #[error("{header} cannot be {value:?}: it must be {expected}")]
    Unreadable {
        /// The header's name.
        header: &'static str,
        /// The start of its value.
        value: String,
        /// What it could have been.
        expected: &'static str,
    },
    /// Ignoring this header could deliver the message early.
    #[error("the header {0:?} is unknown; use {DELAY_HEADER}, {DELIVER_AT_HEADER} or {TTL_HEADER}")]
    Misspelt(String),
    /// Check the unit of the delay, the time or the record's timestamp.
    #[error("the message would be held for more than 100 years; times are in milliseconds")]
    TooFarAhead,
    /// Lengthen its lifetime, which counts from its timestamp and so includes the delay.
    #[error("the message would expire at {} and is not due until {}; its lifetime includes its delay", .expires.0, .due.0)]
    ExpiresFirst {
        /// When it would be due.
        due: Timestamp,
        /// When it would expire.
        expires: Timestamp,
    },
    /// Cancel or reschedule the other, or choose another id.
    #[error("a message with this {ID_HEADER} is already held")]
    DuplicateId,
}

/// What a topic does to each of its records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TopicTiming {
    /// How long after its timestamp a record falls due, at the earliest.
    pub(crate) delay: Duration,
    /// The lifetime of a record that states none.
    pub(crate) lifetime: Option<Duration>,
}

impl TopicTiming {
    pub(crate) fn is_set(self) -> bool {
        self != Self::default()
    }

    /// When a stored record expires.
    pub(crate) fn expiry_of<'a>(
        self,
        timestamp: Timestamp,
        arrived: Timestamp,
        headers: impl Iterator<Item = RecordHeader<'a>>,
    ) -> Option<Timestamp> {
        let stated = headers.filter(|header| is_named(header, TTL_HEADER)).last();
        let lifetime = stated.and_then(|header| lifetime(header.value).ok()).or(self.lifetime)?;
        Some(Timestamp(expires_at(origin(timestamp, arrived), lifetime).0))
    }
}

/// One record's timing.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Terms<'a> {
    /// Absent unless it is to be held.
    pub(crate) due: Option<Timestamp>,
    pub(super) expires: Option<Timestamp>,
    pub(super) id: Option<&'a [u8]>,
}

impl<'a> Terms<'a> {
    /// Of several due times, the latest counts. Of several lifetimes or ids, the last.
    pub(crate) fn read(
        topic: TopicTiming,
        timestamp: Timestamp,
        arrived: Timestamp,
        headers: impl Iterator<Item = RecordHeader<'a>> + Clone,
    ) -> Result<Self, TimingError> {
        let mut due = (!topic.delay.is_zero()).then(|| due_at(origin(timestamp, arrived), topic.delay));
        let (mut id, mut has_lifetime) = (None, topic.lifetime.is_some());
        for header in headers.clone().filter(|header| header.name_starts_with(OWN_HEADER_PREFIX)) {
            if is_named(&header, DELAY_HEADER) {
                let delay =
                    whole(header.value).ok_or_else(|| unreadable(DELAY_HEADER, header.value, WHOLE))?;
                due = due.max((delay > 0).then(|| after_delay(arrived, Duration::from_millis(delay as u64))));
            } else if is_named(&header, DELIVER_AT_HEADER) {
                due = due.max(Some(time(header.value)?));
            } else if is_named(&header, TTL_HEADER) {
                has_lifetime = lifetime(header.value).map(|_| true)?;
            } else if is_named(&header, ID_HEADER) {
                id = Some(header.value.unwrap_or_default());
            } else if is_misspelt(&header) {
                return Err(TimingError::Misspelt(shown(header.name)));
            }
        }
        let expires = if has_lifetime { topic.expiry_of(timestamp, arrived, headers) } else { None };
        let Some(due) = due.map(|due| Timestamp(due.0)) else {
            return Ok(Self { expires, ..Self::default() });
        };
        if id.is_some_and(|id| !(1..=ID_MAX_BYTES).contains(&id.len())) {
            return Err(unreadable(ID_HEADER, id, "from 1 to 256 bytes"));
        }
        check_due(due, expires, arrived).map(|()| Self { due: Some(due), expires, id })
    }
}

/// The clock shows the millisecond that has begun. Counting from its end keeps a message from being early.
pub(super) fn after_delay(now: Timestamp, delay: Duration) -> Millis {
    due_at(Millis(now.0 + 1), delay)
}

pub(super) fn check_due(
    due: Timestamp,
    expires: Option<Timestamp>,
    now: Timestamp,
) -> Result<(), TimingError> {
    match expires {
        _ if due.0.saturating_sub(now.0) > DELAY_MAX_MS + 1 => Err(TimingError::TooFarAhead),
        Some(expires) if is_expired(Some(expires), due) => Err(TimingError::ExpiresFirst { due, expires }),
        _ => Ok(()),
    }
}

/// Whether releasing a message removes this header, so that forwarding it does not delay it again.
pub(super) fn is_delay(header: &RecordHeader<'_>) -> bool {
    is_named(header, DELAY_HEADER) || is_named(header, DELIVER_AT_HEADER)
}

pub(crate) fn id_among<'a>(headers: impl Iterator<Item = RecordHeader<'a>>) -> Option<&'a [u8]> {
    headers.filter(|header| is_named(header, ID_HEADER)).last()?.value
}

/// Kafka's timestamp of -1 means none.
fn origin(timestamp: Timestamp, arrived: Timestamp) -> Millis {
    millis(if timestamp.0 < 0 { arrived } else { timestamp })
}

fn is_named(header: &RecordHeader<'_>, name: &str) -> bool {
    header.name.eq_ignore_ascii_case(name.as_bytes())
}

fn is_misspelt(header: &RecordHeader<'_>) -> bool {
    let stems = ["pheme-delay", "pheme-deliver-", "pheme-deliver_", "pheme-deliverat", "pheme-ttl"];
    stems.iter().any(|stem| header.name_starts_with(stem))
}

const WHOLE: &str = "a whole number of milliseconds, as decimal text";

fn text(value: Option<&[u8]>) -> Option<&str> {
    str::from_utf8(value?).ok().map(str::trim)
}

fn whole(value: Option<&[u8]>) -> Option<i64> {
    text(value)?.parse().ok().filter(|&number| number >= 0)
}

/// Zero is refused, since some mean "never" by it and others "at once".
fn lifetime(value: Option<&[u8]>) -> Result<Duration, TimingError> {
    let expected = "a whole number of milliseconds, 1 or more, as decimal text";
    let lifetime = whole(value).filter(|&lifetime| lifetime > 0);
    lifetime
        .map(|lifetime| Duration::from_millis(lifetime as u64))
        .ok_or_else(|| unreadable(TTL_HEADER, value, expected))
}

pub(super) fn time(value: Option<&[u8]>) -> Result<Millis, TimingError> {
    let refuse = |expected| unreadable(DELIVER_AT_HEADER, value, expected);
    match whole(value) {
        Some(time) if LIKELY_SECONDS.contains(&time) => {
            Err(refuse("in milliseconds, and this looks like seconds"))
        }
        Some(time) => Ok(Millis(time)),
        None => {
            let time = text(value).and_then(|text| text.parse::<jiff::Timestamp>().ok());
            let time =
                time.ok_or_else(|| refuse("Unix milliseconds, or RFC 3339 such as 2030-01-31T09:00:00Z"))?;
            Ok(Millis(time.as_millisecond() + i64::from(time.subsec_nanosecond() % 1_000_000 > 0)))
        }
    }
}

fn unreadable(header: &'static str, value: Option<&[u8]>, expected: &'static str) -> TimingError {
    TimingError::Unreadable { header, value: shown(value.unwrap_or_default()), expected }
}

fn shown(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(64)]).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2027-01-01T00:00:00Z.
    const NOW: i64 = 1_798_761_600_000;

    /// The due time and the expiry, less `NOW`, of a record stamped a second before it arrived.
    fn read(topic: TopicTiming, headers: &[(&str, &str)]) -> Result<(Option<i64>, Option<i64>), String> {
        let headers = headers
            .iter()
            .map(|(name, value)| RecordHeader { name: name.as_bytes(), value: Some(value.as_bytes()) });
        let terms = Terms::read(topic, Timestamp(NOW - 1000), Timestamp(NOW), headers)
            .map_err(|error| error.to_string())?;
        Ok((terms.due.map(|due| due.0 - NOW), terms.expires.map(|expires| expires.0 - NOW)))
    }

    #[test]
    fn a_delay_counts_from_the_arrival_and_a_lifetime_from_the_timestamp() {
        let plain = TopicTiming::default();
        assert_eq!(
            read(plain, &[("pheme-delay-ms", " 500 "), ("Pheme-TTL-ms", "9000")]),
            Ok((Some(501), Some(8000)))
        );
        assert_eq!(
            read(plain, &[("pheme-delay-ms", "0"), ("pheme-other", "x"), ("pheme-id", "")]),
            Ok((None, None))
        );
        assert_eq!(read(plain, &[("pheme-deliver-at", "1798761600250")]), Ok((Some(250), None)));
        assert_eq!(
            read(plain, &[("pheme-deliver-at", "2027-01-01T02:00:01.0001+02:00")]),
            Ok((Some(1001), None))
        );
    }

    #[test]
    fn a_header_can_lengthen_a_topics_delay_and_replace_its_lifetime() {
        let topic = TopicTiming { delay: Duration::from_secs(3), lifetime: Some(Duration::from_secs(60)) };
        assert_eq!(read(topic, &[]), Ok((Some(2000), Some(59_000))));
        assert_eq!(read(topic, &[("pheme-delay-ms", "1")]), Ok((Some(2000), Some(59_000))));
        assert_eq!(
            read(topic, &[("pheme-delay-ms", "70000"), ("pheme-ttl-ms", "99000")]),
            Ok((Some(70_001), Some(98_000)))
        );
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_with_the_reason() {
        let refusals: [(&[_], _); 12] = [
            (&[("pheme-delay-ms", "5s")], "pheme-delay-ms cannot be \"5s\""),
            (&[("pheme-delay-ms", "-1")], "whole number"),
            (&[("pheme-delay-ms", "1.5")], "whole number"),
            (&[("pheme-delay-ms", "\0\0\x03\x08")], "decimal text"),
            (&[("pheme-delay-ms", "9223372036854775807")], "100 years"),
            (&[("pheme-deliver-at", "1798761600")], "looks like seconds"),
            (&[("pheme-deliver-at", "1798761600000000")], "100 years"),
            (&[("pheme-deliver-at", "2027-01-01T02:00:00")], "RFC 3339"),
            (&[("pheme-ttl-ms", "0")], "1 or more"),
            (&[("pheme-delay", "1000")], "\"pheme-delay\" is unknown"),
            (&[("pheme-delay-ms", "5000"), ("pheme-ttl-ms", "5000")], "would expire"),
            (&[("pheme-delay-ms", "1"), ("pheme-id", "")], "1 to 256 bytes"),
        ];
        for (headers, reason) in refusals {
            let refusal = read(TopicTiming::default(), headers).unwrap_err();
            assert!(refusal.contains(reason), "{refusal}");
        }
    }
}
