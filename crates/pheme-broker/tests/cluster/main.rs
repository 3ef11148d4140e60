//! Clusters of real brokers on a simulated network, on test disks and in virtual time.
//!
//! `PHEME_TEST_SEEDS=100` runs a hundred random histories, `PHEME_TEST_SEED=7` starts every test from
//! that seed, and `PHEME_TEST_LOG=pheme=debug` shows what the nodes log.
//!
//! A seed fixes the faults, the network, the disks and the election time-outs. Tokio's own draws, which
//! order some wake-ups, can be fixed only in a build with `RUSTFLAGS="--cfg tokio_unstable"`. There a
//! seed replays step for step; elsewhere its runs drift apart.

mod accounts;
mod catching_up;
mod delays;
mod disks;
mod failover;
mod groups;
#[expect(dead_code, reason = "the tests of queues on one node use the rest")]
#[path = "../queues/jobs.rs"]
mod jobs;
mod load;
mod membership;
mod network;
mod node;
mod queues;
mod random;
#[expect(dead_code, reason = "the groups' own tests use the rest")]
#[path = "../assigned/readers.rs"]
mod readers;
mod strangers;
#[expect(dead_code, reason = "the log's tests use the rest")]
#[path = "../log/support.rs"]
mod support;
#[expect(dead_code, reason = "the log's tests use the rest")]
#[path = "../log/timed.rs"]
mod timed;
mod topics;
mod two_copies;
mod two_nodes;
mod world;
