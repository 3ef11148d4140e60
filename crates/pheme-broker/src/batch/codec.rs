//! The four compression codecs, with a bound on what they may produce.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::io::{self, Read, Write};

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use zstd::zstd_safe::{DCtx, DParameter, InBuffer, OutBuffer, ResetDirective};

use super::limits::{
    CHECK_WINDOW_BYTES, DECOMPRESSED_MAX_BYTES, ZSTD_CONTEXT_KEPT_MAX_BYTES, ZSTD_WINDOW_MAX_LOG2,
};
use super::{BatchError, snappy};

/// How a batch's records are compressed. The numbers are those of the format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Compression {
    /// Not at all.
    #[default]
    None = 0,
    /// With gzip.
    Gzip = 1,
    /// With Snappy, either as one raw block or in the framing of Java's xerial library.
    Snappy = 2,
    /// As an LZ4 frame.
    Lz4 = 3,
    /// With Zstandard.
    Zstd = 4,
}

impl Compression {
    /// Every codec, in the order of their numbers.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_id(id: u8) -> Result<Self, BatchError> {
        Self::ALL.get(usize::from(id)).copied().ok_or(BatchError::UnknownCompression(id))
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

impl Compression {
    /// Whether this many bytes could decompress to so much that doing it would hold up other clients on
    /// this thread: about a megabyte, at each codec's best ratio.
    pub(crate) fn may_be_slow(self, bytes: usize) -> bool {
        match self {
            Self::None => false,
            Self::Snappy => bytes > 48 << 10,
            Self::Lz4 => bytes > 4 << 10,
            Self::Gzip => bytes > 1 << 10,
            Self::Zstd => true,
        }
    }
}

/// Appends `records` to `output`, compressed in the way that every client can read.
pub(super) fn compress(compression: Compression, records: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    match compression {
        Compression::None => output.write_all(records),
        Compression::Gzip => {
            let mut encoder = GzEncoder::new(output, flate2::Compression::default());
            encoder.write_all(records)?;
            encoder.try_finish()
        }
        Compression::Snappy => snappy::compress(records, output),
        Compression::Lz4 => {
            let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
            let mut encoder = FrameEncoder::with_frame_info(frame, output);
            encoder.write_all(records)?;
            Ok(encoder.try_finish()?)
        }
        // Compressing in one call records the content's size, which some clients need.
        Compression::Zstd => {
            output.write_all(&zstd::bulk::compress(records, zstd::DEFAULT_COMPRESSION_LEVEL)?)
        }
    }
}

/// All of a batch's records, uncompressed.
pub(super) fn decompress(compression: Compression, input: &[u8]) -> Result<Cow<'_, [u8]>, BatchError> {
    let Some(mut decoder) = Decoder::new(compression, input)? else {
        return Ok(Cow::Borrowed(input));
    };
    let mut records = Vec::new();
    let mut window = [0; CHECK_WINDOW_BYTES];
    loop {
        match decoder.read(&mut window)? {
            0 => return Ok(Cow::Owned(records)),
            filled => records.extend_from_slice(&window[..filled]),
        }
    }
}

/// Decompresses a batch's records piece by piece.
pub(super) struct Decoder<'a> {
    codec: Codec<'a>,
    produced_bytes: usize,
}

enum Codec<'a> {
    Gzip(Box<MultiGzDecoder<&'a [u8]>>),
    Snappy(snappy::Reader<'a>),
    Lz4(Box<FrameDecoder<&'a [u8]>>),
    Zstd(ZstdReader<'a>),
}

impl<'a> Decoder<'a> {
    /// Returns `None` if the input is not compressed.
    pub(super) fn new(compression: Compression, input: &'a [u8]) -> Result<Option<Self>, BatchError> {
        let codec = match compression {
            Compression::None => return Ok(None),
            Compression::Gzip => Codec::Gzip(Box::new(MultiGzDecoder::new(input))),
            Compression::Snappy => Codec::Snappy(snappy::Reader::new(input)),
            Compression::Lz4 if is_portable_lz4(input) => Codec::Lz4(Box::new(FrameDecoder::new(input))),
            Compression::Lz4 => return Err(BatchError::Undecodable(compression)),
            Compression::Zstd => Codec::Zstd(ZstdReader::new(input)),
        };
        Ok(Some(Self { codec, produced_bytes: 0 }))
    }

    /// Fills some of `output` and says how much: 0 only once all the input is used and proved sound.
    pub(super) fn read(&mut self, output: &mut [u8]) -> Result<usize, BatchError> {
        let filled = match &mut self.codec {
            Codec::Gzip(gzip) => gzip.read(output).map_err(|_| BatchError::Undecodable(Compression::Gzip))?,
            Codec::Snappy(snappy) => snappy.read(output)?,
            Codec::Lz4(lz4) => match lz4.read(output) {
                Ok(filled) if filled > 0 || lz4.get_ref().is_empty() => filled,
                _ => return Err(BatchError::Undecodable(Compression::Lz4)),
            },
            Codec::Zstd(zstd) => zstd.read(output).ok_or(BatchError::Undecodable(Compression::Zstd))?,
        };
        self.produced_bytes += filled;
        if self.produced_bytes > DECOMPRESSED_MAX_BYTES {
            return Err(BatchError::TooLarge);
        }
        Ok(filled)
    }
}

/// Java clients read neither LZ4's legacy format nor blocks that refer to one another.
fn is_portable_lz4(input: &[u8]) -> bool {
    const INDEPENDENT_BLOCKS: u8 = 1 << 5;
    matches!(input, [0x04, 0x22, 0x4d, 0x18, flags, ..] if flags & INDEPENDENT_BLOCKS != 0)
}

thread_local! {
    /// Making a context, and faulting in its window, costs more than decoding a small batch.
    static SPARE_ZSTD_CONTEXT: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

struct ZstdReader<'a> {
    /// Absent only while the reader is being dropped.
    context: Option<DCtx<'static>>,
    input: InBuffer<'a>,
    is_within_frame: bool,
}

impl<'a> ZstdReader<'a> {
    fn new(input: &'a [u8]) -> Self {
        let context = SPARE_ZSTD_CONTEXT.take().unwrap_or_else(|| {
            let mut context = DCtx::create();
            context.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_MAX_LOG2)).expect("zstd allows this");
            context
        });
        Self { context: Some(context), input: InBuffer::around(input), is_within_frame: false }
    }

    /// Returns `None` if the input is damaged or cut short.
    fn read(&mut self, output: &mut [u8]) -> Option<usize> {
        let context = self.context.as_mut()?;
        let mut output = OutBuffer::around(output);
        while output.pos() == 0 {
            let is_input_used = self.input.pos() == self.input.src.len();
            if is_input_used && !self.is_within_frame {
                break;
            }
            self.is_within_frame = context.decompress_stream(&mut output, &mut self.input).ok()? != 0;
            if is_input_used && self.is_within_frame && output.pos() == 0 {
                return None;
            }
        }
        Some(output.pos())
    }
}

impl Drop for ZstdReader<'_> {
    fn drop(&mut self) {
        if let Some(mut context) = self.context.take()
            && context.sizeof() <= ZSTD_CONTEXT_KEPT_MAX_BYTES
            && context.reset(ResetDirective::SessionOnly).is_ok()
        {
            SPARE_ZSTD_CONTEXT.set(Some(context));
        }
    }
}
