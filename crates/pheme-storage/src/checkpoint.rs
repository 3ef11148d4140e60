//! The checkpoint file: all that recovery needs besides the journal from one position on.

use bytes::Bytes;
use prost::Message;

use crate::disk::Disk;
use crate::error::{Result, StorageError};
use crate::journal::{Position, Record};
use crate::keys::Secret;
use crate::log::Manifest;
use crate::sealed_file::CHECKPOINT;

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
    /// The length of each record that follows in the file.
    #[prost(uint64, repeated, tag = 5)]
    pub(crate) carried_bytes: Vec<u64>,
}

impl Checkpoint {
    /// Durably replaces the store's checkpoint.
    pub(crate) fn save(&self, disk: &dyn Disk, secret: &Secret, carried: &[Box<dyn Record>]) -> Result<()> {
        CHECKPOINT.save(disk, secret, &self.encode_to_vec(), carried)
    }

    /// The checkpoint, and the records that it carries.
    pub(crate) fn load(disk: &dyn Disk, secret: &Secret) -> Result<(Self, Vec<Bytes>)> {
        let (contents, mut rest) = CHECKPOINT.load(disk, secret)?;
        let checkpoint =
            Self::decode(contents).map_err(|error| StorageError::damaged(CHECKPOINT.name, error))?;
        let carried = checkpoint.carried_bytes.iter().map(|&bytes| rest.split_to(bytes as usize)).collect();
        Ok((checkpoint, carried))
    }

    /// Its size before compression.
    pub(crate) fn bytes(&self) -> u64 {
        self.encoded_len() as u64 + self.carried_bytes.iter().sum::<u64>()
    }
}
