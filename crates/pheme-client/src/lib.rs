//! The Rust client of Pheme's HTTP API, and that API's types.

pub mod api;
