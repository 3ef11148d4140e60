//! Small files that are replaced whole.
//!
//! Layout: a salt and the compressed length in the clear, then one sealed block that fills the
//! remaining pages and holds the zstd-compressed contents, and then any records as they are.

use bytes::{Buf, BufMut, Bytes};

use crate::Record;
use crate::disk::{self, Buffer, Disk, PAGE_BYTES};
use crate::error::{During, Result, StorageError};
use crate::keys::{Purpose, Secret, TAG_BYTES, fresh_salt};

const HEADER_BYTES: usize = 16;
const COMPRESSION_LEVEL: i32 = 1;

pub(crate) struct SealedFile {
    pub(crate) name: &'static str,
    purpose: Purpose,
}

/// Holds a [`Checkpoint`](crate::checkpoint::Checkpoint), under the data key.
pub(crate) const CHECKPOINT: SealedFile = SealedFile { name: "checkpoint", purpose: Purpose::Checkpoint };
/// Holds the caller's memo, under the master key, so that it outlives the store.
pub(crate) const MEMO: SealedFile = SealedFile { name: "memo", purpose: Purpose::Memo };

impl SealedFile {
    /// Durably replaces the file. `records` are bulk, which would cost much to compress and is soon replaced.
    pub(crate) fn save(
        &self,
        disk: &dyn Disk,
        secret: &Secret,
        contents: &[u8],
        records: &[Box<dyn Record>],
    ) -> Result<()> {
        let compressed = zstd::bulk::compress(contents, COMPRESSION_LEVEL).during("compress", self.name)?;
        let records_bytes: usize = records.iter().map(|record| record.encoded_len()).sum();
        let bytes = HEADER_BYTES + compressed.len() + records_bytes + TAG_BYTES;
        let mut sealed = Buffer::zeroed(bytes.next_multiple_of(PAGE_BYTES));
        let salt = fresh_salt();
        let mut out = &mut sealed[..];
        out.put_u64_le(salt);
        out.put_u64_le(compressed.len() as u64);
        out.put_slice(&compressed);
        for record in records {
            record.encode(out.split_off_mut(..record.encoded_len()).expect("there is room for each"));
        }
        let (header, block) = sealed.split_at_mut(HEADER_BYTES);
        secret.derive(self.purpose, 0, salt).seal(0, header, block);
        disk::write_draft(disk, self.name, &sealed)?;
        disk::publish(disk, self.name)
    }

    /// The contents, and what follows them: the records, and padding.
    pub(crate) fn load(&self, disk: &dyn Disk, secret: &Secret) -> Result<(Bytes, Bytes)> {
        let mut sealed = disk::read_whole(disk, self.name)?;
        let (header, block) = sealed.split_at_mut(HEADER_BYTES);
        let mut fields = &*header;
        let (salt, compressed_bytes) = (fields.get_u64_le(), fields.get_u64_le() as usize);
        let opened = secret.derive(self.purpose, 0, salt).open(0, header, block);
        let opened = opened.ok_or_else(|| StorageError::damaged(self.name, "its seal is broken"))?;
        let (compressed, rest) = opened.split_at(compressed_bytes);
        let contents = zstd::decode_all(compressed).during("decompress", self.name)?;
        Ok((contents.into(), Bytes::copy_from_slice(rest)))
    }
}
