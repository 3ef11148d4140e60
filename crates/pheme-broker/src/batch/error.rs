//! Why a batch is refused.

use super::Compression;
use super::limits::DECOMPRESSED_MAX_BYTES;

/// Why a batch is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// The bytes are not what the producer built. Sending them again may help.
    #[error("the batch is corrupt: {0}")]
    Corrupt(&'static str),
    /// The batch arrived intact but breaks the format. Sending it again will not help.
    #[error("the batch is invalid: {0}")]
    Invalid(&'static str),
    /// The batch is in a message format from before Kafka 0.11.
    #[error("message format {0} is not supported: only format 2 is")]
    OldMagic(u8),
    /// The header names a codec that the format does not define.
    #[error("compression type {0} is unknown")]
    UnknownCompression(u8),
    /// The codec that the header names cannot read the records.
    #[error("the records are not valid {0} data")]
    Undecodable(Compression),
    /// The records decompress to more than [`DECOMPRESSED_MAX_BYTES`].
    #[error("the records decompress to more than {DECOMPRESSED_MAX_BYTES} bytes")]
    TooLarge,
    /// The batch holds transaction markers, which only a broker may write.
    #[error("clients may not write control batches")]
    Control,
    /// The batch is part of a transaction.
    #[error("transactional batches are not supported")]
    Transactional,
    /// The batch claims that its timestamps were set by a broker.
    #[error("clients may not set the timestamp type to LogAppendTime")]
    LogAppendTime,
    /// A record has no key, and [`Rules::require_keys`](super::Rules::require_keys) is set.
    #[error("record {index} has no key, which a compacted topic requires")]
    MissingKey {
        /// The record's place in the batch, from 0.
        index: i32,
    },
}
