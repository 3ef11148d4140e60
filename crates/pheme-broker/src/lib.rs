//! Pheme's topics, partitions and consumer groups behind one handle.

pub mod batch;

pub use pheme_storage::{Offset, Timestamp};
