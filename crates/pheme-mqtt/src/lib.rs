//! MQTT 3.1.1 and 5, on the same log as every other protocol.
//!
//! - `connection` turns a client's PUBLISH packets into record batches, and records into packets.
//! - `hub` is what a node's connections share. It reads each mapped partition once, and hands each
//!   record to the connections that subscribe to it. One that falls behind reads the log by itself.
//! - `state` is replicated, on the shard of the `mqtt` topic: clients' subscriptions, progress and wills,
//!   their backlogs, and the retained messages.
//! - `keeper` runs where that shard is led. It follows the mapped partitions, copies out what must outlive
//!   their retention, and fires timers and wills.
//! - `shared` serves shared subscriptions, from the broker's work queues.

mod connection;
mod hub;
mod keeper;
pub mod limits;
mod mapping;
mod metrics;
mod packet;
mod record;
pub mod routing;
mod server;
mod shared;
mod state;
mod trie;

pub use server::{Mqtt, MqttOptions};
