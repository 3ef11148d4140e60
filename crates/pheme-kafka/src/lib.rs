//! The Kafka wire protocol, translated into calls on Pheme's broker.
//!
//! [`KafkaServer`] accepts connections and gives each one task (`connection`), which reads frames,
//! hands them to the handlers listed in `api`, and writes their replies in request order. What the
//! connections hold in memory is charged to the node's `budget`s.

mod api;
mod budget;
mod connection;
mod fault;
mod limits;
mod metrics;
mod server;

pub use server::{KafkaOptions, KafkaServer};
