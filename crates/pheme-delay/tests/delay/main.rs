//! The crate's public face, checked against naive models.

mod load;
mod model;
mod sorted_set;
mod threads;
mod waiting;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
