//! Snappy as Kafka's clients write it: librdkafka sends one raw block, while the Java and Python
//! clients send a run of blocks in the framing of the xerial library.

use std::{io, mem};

use super::limits::DECOMPRESSED_MAX_BYTES;
use super::{BatchError, Compression};

const XERIAL_MAGIC: &[u8; 8] = b"\x82SNAPPY\0";
/// The framing's version, and the oldest version that can read it.
const XERIAL_VERSIONS: &[u8; 8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// Snappy's densest instruction copies 64 bytes and takes 3.
const EXPANSION_MAX: usize = 64_usize.div_ceil(3);

const UNDECODABLE: BatchError = BatchError::Undecodable(Compression::Snappy);

pub(super) fn compress(records: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    output.extend_from_slice(XERIAL_MAGIC);
    output.extend_from_slice(XERIAL_VERSIONS);
    let mut encoder = snap::raw::Encoder::new();
    for block in records.chunks(XERIAL_BLOCK_BYTES) {
        let block = encoder.compress_vec(block)?;
        output.extend_from_slice(&(block.len() as u32).to_be_bytes());
        output.extend_from_slice(&block);
    }
    Ok(())
}

/// Decompresses a block at a time, since Snappy cannot stop within one.
pub(super) struct Reader<'a> {
    input: &'a [u8],
    is_framed: bool,
    block: Vec<u8>,
    cursor: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(input: &'a [u8]) -> Self {
        let blocks = input.strip_prefix(XERIAL_MAGIC).and_then(|rest| rest.get(XERIAL_VERSIONS.len()..));
        Self { input: blocks.unwrap_or(input), is_framed: blocks.is_some(), block: Vec::new(), cursor: 0 }
    }

    pub(super) fn read(&mut self, output: &mut [u8]) -> Result<usize, BatchError> {
        while self.cursor == self.block.len() && !self.input.is_empty() {
            self.decompress_block()?;
        }
        let filled = output.len().min(self.block.len() - self.cursor);
        output[..filled].copy_from_slice(&self.block[self.cursor..][..filled]);
        self.cursor += filled;
        Ok(filled)
    }

    fn decompress_block(&mut self) -> Result<(), BatchError> {
        let compressed = self.take_block().ok_or(UNDECODABLE)?;
        let declared_bytes = snap::raw::decompress_len(compressed).map_err(|_| UNDECODABLE)?;
        if declared_bytes > DECOMPRESSED_MAX_BYTES {
            return Err(BatchError::TooLarge);
        }
        if declared_bytes > compressed.len() * EXPANSION_MAX {
            return Err(UNDECODABLE);
        }
        self.block.resize(declared_bytes, 0);
        self.cursor = 0;
        snap::raw::Decoder::new().decompress(compressed, &mut self.block).map_err(|_| UNDECODABLE)?;
        Ok(())
    }

    fn take_block(&mut self) -> Option<&'a [u8]> {
        if !self.is_framed {
            return Some(mem::take(&mut self.input));
        }
        let (length, rest) = self.input.split_first_chunk()?;
        self.input = rest;
        self.input.split_off(..u32::from_be_bytes(*length) as usize)
    }
}
