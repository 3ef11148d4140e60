//! Where the bytes of records come from: a slice, or a window sliding over a decompressor.

use super::BatchError;
use super::codec::Decoder;
use super::limits::DECOMPRESSED_MAX_BYTES;

const ENDED: BatchError = BatchError::Invalid("its records end early");

/// Bytes read front to back, once.
pub(super) trait Source {
    fn byte(&mut self) -> Result<u8, BatchError>;

    fn skip(&mut self, bytes: usize) -> Result<(), BatchError>;

    /// How many bytes have been read or skipped.
    fn position(&self) -> usize;

    fn is_exhausted(&mut self) -> Result<bool, BatchError>;

    #[inline(always)]
    fn varint(&mut self) -> Result<i32, BatchError> {
        i32::try_from(zigzag::<5>(self)?).map_err(|_| BatchError::Invalid("a varint is out of range"))
    }

    #[inline(always)]
    fn varlong(&mut self) -> Result<i64, BatchError> {
        zigzag::<10>(self)
    }
}

// The bound is a constant so that the loop unrolls: nearly every value ends within two bytes.
#[inline(always)]
fn zigzag<const MAX_BYTES: u32>(source: &mut (impl Source + ?Sized)) -> Result<i64, BatchError> {
    let mut bits = 0;
    for index in 0..MAX_BYTES {
        let byte = source.byte()?;
        bits |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed());
        }
    }
    Err(BatchError::Invalid("a varint is too long"))
}

/// Records that lie uncompressed in memory.
#[derive(Clone, Debug)]
pub(super) struct Slice<'a> {
    pub(super) bytes: &'a [u8],
    position: usize,
}

impl<'a> Slice<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }
}

impl Source for Slice<'_> {
    #[inline(always)]
    fn byte(&mut self) -> Result<u8, BatchError> {
        let byte = *self.bytes.get(self.position).ok_or(ENDED)?;
        self.position += 1;
        Ok(byte)
    }

    #[inline(always)]
    fn skip(&mut self, bytes: usize) -> Result<(), BatchError> {
        if bytes > self.bytes.len() - self.position {
            return Err(ENDED);
        }
        self.position += bytes;
        Ok(())
    }

    #[inline(always)]
    fn position(&self) -> usize {
        self.position
    }

    fn is_exhausted(&mut self) -> Result<bool, BatchError> {
        Ok(self.position == self.bytes.len())
    }
}

/// Compressed records, of which only one window is in memory at a time.
pub(super) struct Stream<'a> {
    decoder: Decoder<'a>,
    window: &'a mut [u8],
    /// The position of the window's first byte.
    start: usize,
    cursor: usize,
    filled: usize,
}

impl<'a> Stream<'a> {
    pub(super) fn new(decoder: Decoder<'a>, window: &'a mut [u8]) -> Self {
        Self { decoder, window, start: 0, cursor: 0, filled: 0 }
    }

    /// Moves the window past all that it holds. Returns whether anything more came.
    #[cold]
    fn slide(&mut self) -> Result<bool, BatchError> {
        self.start += self.filled;
        self.cursor = 0;
        self.filled = self.decoder.read(self.window)?;
        Ok(self.filled > 0)
    }
}

impl Source for Stream<'_> {
    #[inline(always)]
    fn byte(&mut self) -> Result<u8, BatchError> {
        if self.is_exhausted()? {
            return Err(ENDED);
        }
        self.cursor += 1;
        Ok(self.window[self.cursor - 1])
    }

    #[inline(always)]
    fn skip(&mut self, bytes: usize) -> Result<(), BatchError> {
        let target = self.position() + bytes;
        // One huge field is the usual bomb, and its length gives it away before it is decompressed.
        if target > DECOMPRESSED_MAX_BYTES {
            return Err(BatchError::TooLarge);
        }
        while target > self.start + self.filled {
            if !self.slide()? {
                return Err(ENDED);
            }
        }
        self.cursor = target - self.start;
        Ok(())
    }

    #[inline(always)]
    fn position(&self) -> usize {
        self.start + self.cursor
    }

    #[inline(always)]
    fn is_exhausted(&mut self) -> Result<bool, BatchError> {
        Ok(self.cursor == self.filled && !self.slide()?)
    }
}
