//! The commands for accounts.
