//! Records that say where they belong and whose every byte can be checked.
//!
//! A record is its [`Stamp`] followed by a stretch of fixed text that the stamp selects, so making
//! one is a copy and checking one is a comparison.

use std::iter::repeat_with;
use std::sync::LazyLock;

use crate::limits::RECORD_MAX_BYTES;

pub(crate) const STAMP_BYTES: usize = size_of::<u128>();

/// Bodies start within the first 2^18 bytes of the text, which stay in the processor's cache.
const START_BITS: u32 = 18;

/// Drawn from a small vocabulary, so that compression has something to find.
static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(0);
    let words: Vec<[u8; 8]> = repeat_with(|| random.u64(..).to_le_bytes()).take(256).collect();
    let word_count = ((1 << START_BITS) + RECORD_MAX_BYTES).div_ceil(8);
    repeat_with(|| words[random.usize(..words.len())]).take(word_count).flatten().collect()
});

/// A record's identity. A lane is whatever keeps order, such as a Kafka partition, and each producer
/// numbers its records in each lane from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) producer: u32,
    pub(crate) lane: u32,
    pub(crate) sequence: u64,
}

impl Stamp {
    /// Fills `record`, whose length is between [`STAMP_BYTES`] and [`RECORD_MAX_BYTES`].
    pub(crate) fn write(self, record: &mut [u8]) {
        let (head, body) = record.split_at_mut(STAMP_BYTES);
        let packed = u128::from(self.origin()) << 64 | u128::from(self.sequence);
        head.copy_from_slice(&packed.to_be_bytes());
        body.copy_from_slice(&self.text()[..body.len()]);
    }

    /// The stamp of `record`, unless its body is not the one that the stamp selects.
    pub(crate) fn read(record: &[u8]) -> Option<Self> {
        let (head, body) = record.split_first_chunk()?;
        let packed = u128::from_be_bytes(*head);
        let stamp =
            Self { producer: (packed >> 96) as u32, lane: (packed >> 64) as u32, sequence: packed as u64 };
        stamp.text().starts_with(body).then_some(stamp)
    }

    fn origin(self) -> u64 {
        u64::from(self.producer) << 32 | u64::from(self.lane)
    }

    fn text(self) -> &'static [u8] {
        // Fibonacci hashing: neighbouring stamps select distant stretches.
        const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
        let hash = (self.origin().wrapping_mul(MULTIPLIER) ^ self.sequence).wrapping_mul(MULTIPLIER);
        &TEXT[(hash >> (u64::BITS - START_BITS)) as usize..]
    }
}
