//! Work queues on one node, on a test disk and in virtual time.

mod cleanup;
mod dead_letters;
mod jobs;
mod leasing;
mod model;
mod power_cuts;
#[expect(dead_code, reason = "the log's tests use the rest")]
#[path = "../log/support.rs"]
mod support;
