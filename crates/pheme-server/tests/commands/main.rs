//! The client commands and the Rust client, against real servers.

mod accounts;
mod groups;
mod queues;
mod run;
mod schedule;
#[path = "../serve/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests of `pheme serve` use the rest")]
mod support;
