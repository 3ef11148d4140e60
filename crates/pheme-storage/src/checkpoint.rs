//! The checkpoint file: all that recovery needs besides the journal from one position on.

use bytes::Bytes;
use prost::Message;

use crate::disk::Disk;
use crate::error::{Result, StorageError};
use crate::journal::Position;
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
}

impl Checkpoint {
    /// Durably replaces the store's checkpoint.
    pub(crate) fn save(&self, disk: &dyn Disk, secret: &Secret) -> Result<()> {
        CHECKPOINT.save(disk, secret, &self.encode_to_vec())
    }

    pub(crate) fn load(disk: &dyn Disk, secret: &Secret) -> Result<Self> {
        Self::decode(CHECKPOINT.load(disk, secret)?)
            .map_err(|error| StorageError::damaged(CHECKPOINT.name, error))
    }
}
