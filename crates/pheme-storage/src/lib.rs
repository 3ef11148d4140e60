//! Everything Pheme keeps on disk, sealed under the store's key.
//!
//! A [`Store`] is one folder holding three things:
//!
//! - the [`Journal`], where every write is made durable first, many to a sync;
//! - the [`Logs`], one per partition, whose segment files are written lazily;
//! - a checkpoint, which records the caller's state and the segments, and so frees journal files.
//!
//! All of it goes through the [`Disk`] seam, for which [`TestDisk`] supplies faults. This crate
//! knows neither Raft nor the layout of a record batch.

mod background;
mod checkpoint;
mod disk;
mod error;
mod journal;
mod keys;
mod log;
mod options;
mod sealed_file;
mod setup;
mod store;
mod units;

pub use background::IoMode;
pub use disk::{Disk, DiskFile, FileDisk, HeldSyncs, TestDisk};
pub use error::StorageError;
pub use journal::{Journal, JournalMark, Location, Record};
pub use keys::{KeyFileError, MasterKey, StoreId};
pub use log::{Item, Log, LogId, Logs, ReadLimit, Rolling, Span};
pub use options::StoreOptions;
pub use setup::StoreSetup;
pub use store::{Captured, Recovery, Store};
pub use units::{Offset, Timestamp};

/// The version of every file this build writes, and the newest it reads. It covers what callers store too.
const FORMAT_VERSION: u16 = 2;
