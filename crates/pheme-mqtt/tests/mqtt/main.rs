//! MQTT as its clients see it, on test disks and in virtual time.
//!
//! `PHEME_TEST_SEEDS=100` runs a hundred random histories.

mod cluster;
#[expect(dead_code, reason = "the log's tests use the rest")]
#[path = "../../../pheme-broker/tests/log/support.rs"]
mod log;
mod shared;
#[allow(dead_code, unused_imports)]
mod support;
