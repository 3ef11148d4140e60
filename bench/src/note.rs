//! Messages in plain text, which JSON carries as they are, and the check of those that come back.
//!
//! A body is `#`, the note's number, its due time, and a stretch of fixed letters that the two select.

use std::iter::repeat_with;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clap::builder::RangedU64ValueParser;

use crate::limits::RECORD_MAX_BYTES;

const NUMBER_DIGITS: usize = 10;
pub(crate) const TIME_DIGITS: usize = 13;
const HEAD_BYTES: usize = 1 + NUMBER_DIGITS + TIME_DIGITS;
pub(crate) const ID_BYTES: usize = 36;

/// Bodies start within this much of the letters, which stays in the processor's cache.
const STARTS: u64 = 1 << 16;

static LETTERS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(0);
    repeat_with(|| random.alphanumeric() as u8).take(STARTS as usize + RECORD_MAX_BYTES).collect()
});

pub(crate) fn body_bytes_parser() -> RangedU64ValueParser<usize> {
    (HEAD_BYTES as u64..=RECORD_MAX_BYTES as u64).into()
}

/// The wall clock, which due times go by. The server is on this machine, and so shares it.
pub(crate) fn wall_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub(crate) fn wall_ms() -> u64 {
    wall_time().as_millis() as u64
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Note {
    pub(crate) number: u64,
    pub(crate) due_ms: u64,
}

impl Note {
    pub(crate) fn write_body(self, body_bytes: usize, out: &mut Vec<u8>) {
        out.push(b'#');
        write_digits::<NUMBER_DIGITS>(self.number, out);
        self.write_due(out);
        out.extend_from_slice(self.letters(body_bytes));
    }

    pub(crate) fn write_due(self, out: &mut Vec<u8>) {
        write_digits::<TIME_DIGITS>(self.due_ms, out);
    }

    /// A random UUID, the same for the same number.
    pub(crate) fn write_id(self, out: &mut Vec<u8>) {
        let random = fastrand::Rng::with_seed(self.number).u128(..).to_le_bytes();
        let id = uuid::Builder::from_random_bytes(random).into_uuid();
        out.extend_from_slice(id.hyphenated().encode_lower(&mut [0; ID_BYTES]).as_bytes());
    }

    fn read(body: &[u8], body_bytes: usize) -> Option<Self> {
        let (number, rest) = body.strip_prefix(b"#")?.split_at_checked(NUMBER_DIGITS)?;
        let (due, letters) = rest.split_at_checked(TIME_DIGITS)?;
        let note = Self { number: read_digits(number)?, due_ms: read_digits(due)? };
        (letters == note.letters(body_bytes)).then_some(note)
    }

    fn letters(self, body_bytes: usize) -> &'static [u8] {
        &LETTERS[((self.number * 7919 + self.due_ms) % STARTS) as usize..][..body_bytes - HEAD_BYTES]
    }
}

/// Writes the last `WIDTH` digits of `value`, at a fraction of the cost of `write!`.
pub(crate) fn write_digits<const WIDTH: usize>(mut value: u64, out: &mut Vec<u8>) {
    let mut digits = [0; WIDTH];
    for digit in digits.iter_mut().rev() {
        (*digit, value) = (b'0' + (value % 10) as u8, value / 10);
    }
    out.extend_from_slice(&digits);
}

pub(crate) fn read_digits(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("a message is damaged, or was not sent to be delivered now")]
    Corrupt,
    #[error("message {0} came twice")]
    Repeated(u64),
    #[error("message {number} came {by:?} early")]
    Early { number: u64, by: Duration },
    #[error("{0} acknowledged messages never came")]
    Lost(u64),
}

/// Checks that the notes numbered from `first` come once each, unchanged and not early, in any order.
pub(crate) struct Tally {
    body_bytes: usize,
    first: u64,
    has_come: Vec<bool>,
    missing: u64,
}

impl Tally {
    pub(crate) fn new(first: u64, count: u64, body_bytes: usize) -> Self {
        Self { body_bytes, first, has_come: vec![false; count as usize], missing: count }
    }

    /// Checks a body that came at the wall time `now`, and returns how late it is.
    pub(crate) fn accept(&mut self, body: &[u8], now: Duration) -> Result<Duration, Fault> {
        let Note { number, due_ms } = Note::read(body, self.body_bytes).ok_or(Fault::Corrupt)?;
        let has_come =
            self.has_come.get_mut(number.wrapping_sub(self.first) as usize).ok_or(Fault::Corrupt)?;
        if std::mem::replace(has_come, true) {
            return Err(Fault::Repeated(number));
        }
        self.missing -= 1;
        let due = Duration::from_millis(due_ms);
        now.checked_sub(due).ok_or_else(|| Fault::Early { number, by: due - now })
    }

    pub(crate) fn missing(&self) -> u64 {
        self.missing
    }

    pub(crate) fn finish(&self) -> Result<(), Fault> {
        if self.missing == 0 { Ok(()) } else { Err(Fault::Lost(self.missing)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(number: u64, due_ms: u64) -> Vec<u8> {
        let mut body = Vec::new();
        Note { number, due_ms }.write_body(50, &mut body);
        body
    }

    #[test]
    fn a_tally_finds_each_kind_of_fault() {
        let (mut tally, ms) = (Tally::new(10, 3, 50), Duration::from_millis);
        assert_eq!(tally.accept(&body(11, 100), ms(103)), Ok(ms(3)));
        assert_eq!(tally.accept(&body(11, 100), ms(103)), Err(Fault::Repeated(11)));
        assert_eq!(tally.accept(&body(10, 100), ms(99)), Err(Fault::Early { number: 10, by: ms(1) }));

        let mut changed = body(12, 100);
        changed[49] ^= 1;
        for stranger in [&changed, &body(12, 100)[..49], &body(9, 100), &body(13, 100)] {
            assert_eq!(tally.accept(stranger, ms(100)), Err(Fault::Corrupt));
        }
        assert_eq!(tally.finish(), Err(Fault::Lost(1)));
    }
}
