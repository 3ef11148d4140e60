//! Sealed files for Pheme: the journal, segments, checkpoints and keys.

mod units;

pub use units::{Offset, Timestamp};
