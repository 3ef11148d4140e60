//! A queue whose items wait out a delay and may expire.

mod due_index;
mod load;
mod rules;
mod sorted_set;

pub use due_index::DueIndex;
pub use load::{DecodeError, LoadHistory};
pub use rules::{Millis, due_at, expires_at, is_due, is_expired};
pub use sorted_set::SortedSet;
