//! Raft groups for Pheme on one shared journal.
