//! The client's calls for accounts.
