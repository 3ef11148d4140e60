//! The commands for queues.
