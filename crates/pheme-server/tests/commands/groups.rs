//! The commands for groups.
