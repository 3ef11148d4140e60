//! The Kafka v2 record batch: the one form in which Pheme stores records.
//!
//! A batch is kept as its producer wrote and compressed it. [`check`] vets one on arrival,
//! [`for_each_record`] reads one, [`retain`] thins one out and [`Builder`] makes one.

mod check;
mod codec;
mod error;
mod header;
pub mod limits;
mod record;
mod snappy;
mod source;
#[cfg(test)]
mod tests;
mod write;

pub use check::{Checked, Rules, check};
pub use codec::Compression;
pub use error::BatchError;
pub use header::{Header, Producer, wire_prefix};
pub use record::{OWN_HEADER_PREFIX, Record, RecordHeader, RecordHeaders, for_each_record};
pub use write::{Builder, retain};
pub(crate) use write::{marker, put_content};
