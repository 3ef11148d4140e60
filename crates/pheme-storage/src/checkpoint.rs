//! The checkpoint file: all that recovery needs besides the journal from one position on.
//!
//! Layout: a salt and the compressed length in the clear, then one sealed block that fills the
//! remaining pages and holds a zstd-compressed [`Checkpoint`].

use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use crate::disk::{self, Buffer, Disk, PAGE_BYTES};
use crate::error::{During, Result, StorageError};
use crate::journal::Position;
use crate::keys::{Purpose, Secret, TAG_BYTES, fresh_salt};
use crate::log::Manifest;

pub(crate) const CHECKPOINT_FILE: &str = "checkpoint";

const HEADER_BYTES: usize = 16;
const COMPRESSION_LEVEL: i32 = 1;

#[derive(Message)]
pub(crate) struct Checkpoint {
    /// Where replay begins.
    #[prost(message, required, tag = 1)]
    pub(crate) replay_from: Position,
    /// How far the journal was durable, and so must still reach: the logs may hold items from up to here.
    #[prost(message, required, tag = 2)]
    pub(crate) journal_reached: Position,
    #[prost(message, required, tag = 3)]
    pub(crate) logs: Manifest,
    /// The caller's state.
    #[prost(bytes = "bytes", tag = 4)]
    pub(crate) state: Bytes,
}

impl Checkpoint {
    /// Durably replaces the store's checkpoint.
    pub(crate) fn save(&self, disk: &dyn Disk, secret: &Secret) -> Result<()> {
        let compressed = zstd::bulk::compress(&self.encode_to_vec(), COMPRESSION_LEVEL);
        let compressed = compressed.during("compress", CHECKPOINT_FILE)?;
        let mut contents =
            Buffer::zeroed((HEADER_BYTES + compressed.len() + TAG_BYTES).next_multiple_of(PAGE_BYTES));
        let salt = fresh_salt();
        let mut out = &mut contents[..];
        out.put_u64_le(salt);
        out.put_u64_le(compressed.len() as u64);
        out.put_slice(&compressed);
        let (header, block) = contents.split_at_mut(HEADER_BYTES);
        secret.derive(Purpose::Checkpoint, 0, salt).seal(0, header, block);
        disk::write_draft(disk, CHECKPOINT_FILE, &contents)?;
        disk::publish(disk, CHECKPOINT_FILE)
    }

    pub(crate) fn load(disk: &dyn Disk, secret: &Secret) -> Result<Self> {
        let mut contents = disk::read_whole(disk, CHECKPOINT_FILE)?;
        let (header, block) = contents.split_at_mut(HEADER_BYTES);
        let mut fields = &*header;
        let (salt, compressed_bytes) = (fields.get_u64_le(), fields.get_u64_le() as usize);
        let opened = secret.derive(Purpose::Checkpoint, 0, salt).open(0, header, block);
        let opened = opened.ok_or_else(|| StorageError::damaged(CHECKPOINT_FILE, "its seal is broken"))?;
        let encoded = zstd::decode_all(&opened[..compressed_bytes]).during("decompress", CHECKPOINT_FILE)?;
        Self::decode(Bytes::from(encoded)).map_err(|error| StorageError::damaged(CHECKPOINT_FILE, error))
    }
}
