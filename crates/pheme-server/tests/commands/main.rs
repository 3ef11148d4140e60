//! The client commands and the Rust client, against real servers.

mod accounts;
#[path = "../../../pheme-net/tests/listener/certificates.rs"]
mod certificates;
mod client;
mod cluster;
mod consume;
mod groups;
mod mqtt;
mod produce;
mod queues;
mod run;
mod schedule;
mod shell;
#[path = "../serve/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests of `pheme serve` use the rest")]
mod support;
mod terminal;
mod tls;
mod topics;
