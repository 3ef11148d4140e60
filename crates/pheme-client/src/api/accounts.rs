//! Accounts and their permissions.
