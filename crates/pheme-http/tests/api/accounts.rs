//! Accounts and logins.
