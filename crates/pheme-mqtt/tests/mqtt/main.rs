//! MQTT as its clients see it, on test disks and in virtual time.
//!
//! `PHEME_TEST_SEEDS=100` runs a hundred random histories.

mod access;
mod backlogs;
mod cluster;
mod delivery;
mod durability;
mod lifecycle;
#[expect(dead_code, reason = "the log's tests use the rest")]
#[path = "../../../pheme-broker/tests/log/support.rs"]
mod log;
mod model;
mod packets;
mod routes;
mod shared;
mod support;
mod timing;
#[path = "../../../pheme-net/tests/listener/log.rs"]
mod warnings;
