//! How many calls there were in each millisecond, and the busiest window among them.

mod series;
mod varint;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;
use std::{iter, mem};

use self::series::Series;
use crate::Millis;
use crate::rules::whole_ms;

const FORMAT_VERSION: u8 = 1;

/// A count of calls for each millisecond that had any, in two to three bytes each. Clones share memory.
///
/// A call counts at the time it is recorded with. After a clock steps back, the milliseconds that it shows
/// twice hold the calls of both passes.
///
/// ```
/// use std::time::Duration;
/// use pheme_delay::{LoadHistory, Millis};
///
/// let mut history = LoadHistory::with_horizon(Duration::from_secs(3_600));
/// history.record(Millis(100), 3);
/// history.record(Millis(110), 4);
/// assert_eq!(history.peak(Duration::from_millis(9)), 4);
/// assert_eq!(history.peak(Duration::from_millis(10)), 7);
/// ```
#[derive(Clone, Debug)]
pub struct LoadHistory {
    series: Series,
    /// The time last recorded, and the calls at that time that are not yet in `series`.
    open: (Millis, u64),
    horizon_ms: u64,
}

impl LoadHistory {
    /// A history that forgets nothing.
    pub fn new() -> Self {
        Self::with_horizon(Duration::MAX)
    }

    /// A history that, whenever it records, forgets the calls that are more than `horizon` old.
    pub fn with_horizon(horizon: Duration) -> Self {
        Self { series: Series::default(), open: (Millis::MIN, 0), horizon_ms: whole_ms(horizon) }
    }

    /// Counts `count` calls at `now`. A count of zero only applies the horizon.
    #[inline]
    pub fn record(&mut self, now: Millis, count: u64) {
        if now != self.open.0 {
            self.move_to(now);
        }
        self.open.1 = self.open.1.saturating_add(count);
    }

    #[cold]
    fn move_to(&mut self, now: Millis) {
        self.series = close(mem::take(&mut self.series), self.open);
        self.series.forget_before(Millis(now.0.saturating_sub_unsigned(self.horizon_ms)));
        self.open = (now, 0);
    }

    /// The most calls in any closed window of this length, so a window of zero is one millisecond's calls.
    ///
    /// It is exact, and takes time in proportion to the active milliseconds.
    pub fn peak(&self, window: Duration) -> u64 {
        busiest(self.closed().iter(), window)
    }

    /// The [`peak`](Self::peak) of the calls of several histories together.
    pub fn peak_of<'a>(several: impl IntoIterator<Item = &'a Self>, window: Duration) -> u64 {
        let all: Vec<_> = several.into_iter().map(Self::closed).collect();
        let mut sources: Vec<_> = all.iter().map(Series::iter).collect();
        let heads = sources.iter_mut().enumerate();
        let mut heads: BinaryHeap<_> =
            heads.filter_map(|(index, source)| Some(Reverse((source.next()?, index)))).collect();
        let merged = iter::from_fn(move || {
            let Reverse((entry, index)) = heads.pop()?;
            heads.extend(sources[index].next().map(|next| Reverse((next, index))));
            Some(entry)
        });
        busiest(merged, window)
    }

    /// The history and its horizon, in a form that later versions will read.
    ///
    /// That is a version byte and then LEB128 numbers: the horizon, and for each active millisecond its
    /// distance from the one before (from zero, wrapping, for the first) and its count.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![FORMAT_VERSION];
        varint::write(&mut bytes, self.horizon_ms);
        let mut previous = 0;
        for (Millis(time), count) in self.closed().iter() {
            varint::write(&mut bytes, time.wrapping_sub(previous).cast_unsigned());
            varint::write(&mut bytes, count);
            previous = time;
        }
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut bytes = bytes.iter().copied();
        match bytes.next().ok_or(DecodeError::Damaged)? {
            FORMAT_VERSION => Self::read_numbers(bytes).ok_or(DecodeError::Damaged),
            version => Err(DecodeError::UnknownVersion(version)),
        }
    }

    fn read_numbers(mut bytes: impl ExactSizeIterator<Item = u8>) -> Option<Self> {
        let mut history = Self { horizon_ms: varint::read(&mut bytes)?, ..Self::new() };
        let mut previous = None;
        while bytes.len() > 0 {
            let time = previous.unwrap_or(0_i64).wrapping_add_unsigned(varint::read(&mut bytes)?);
            if previous.replace(time) >= Some(time) {
                return None;
            }
            history.series.add(Millis(time), varint::read(&mut bytes)?);
        }
        Some(history)
    }

    fn closed(&self) -> Series {
        close(self.series.clone(), self.open)
    }
}

impl Default for LoadHistory {
    fn default() -> Self {
        Self::new()
    }
}

impl PartialEq for LoadHistory {
    fn eq(&self, other: &Self) -> bool {
        self.horizon_ms == other.horizon_ms && self.closed().iter().eq(other.closed().iter())
    }
}

impl Eq for LoadHistory {}

fn close(mut series: Series, (time, count): (Millis, u64)) -> Series {
    if count > 0 {
        series.add(time, count);
    }
    series
}

/// Slides a window over `entries`, which are in time order. A second pass marks its start, so nothing is buffered.
fn busiest(entries: impl Iterator<Item = (Millis, u64)> + Clone, window: Duration) -> u64 {
    let window_ms = whole_ms(window);
    let mut leaving = entries.clone().peekable();
    let (mut inside, mut peak) = (0_u128, 0);
    for (end, count) in entries {
        inside += u128::from(count);
        while let Some((_, count)) = leaving.next_if(|(start, _)| end.0.abs_diff(start.0) > window_ms) {
            inside -= u128::from(count);
        }
        peak = peak.max(inside);
    }
    u64::try_from(peak).unwrap_or(u64::MAX)
}

/// Why bytes could not be read as a [`LoadHistory`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// They were written in a format that this version does not know.
    #[error("the load history is in format {0}, which needs a newer version of this program")]
    UnknownVersion(u8),
    /// They are cut short, or are not a history.
    #[error("the load history is cut short or damaged; restore it from a good copy")]
    Damaged,
}
