//! The Rust client of Pheme's HTTP API, and that API's types.
//!
//! A [`Client`] takes the addresses of several nodes and fails over between them by itself. Each write
//! carries an idempotency key, so that a repeated attempt acts once. `examples/orders.rs` shows it at work.

pub mod api;

mod accounts;
mod address;
mod check;
mod client;
mod cluster;
mod credentials;
mod error;
mod groups;
mod limits;
mod messages;
mod mqtt;
mod nodes;
mod queues;
mod request;
mod schedule;
mod topics;
mod worker;

pub use address::{Address, AddressError};
pub use client::Client;
pub use credentials::{Credentials, Tls};
pub use error::Error;
pub use groups::Member;
pub use messages::Reader;
pub use mqtt::{MqttMessage, MqttSubscription, Qos};
pub use queues::WorkQueue;
pub use schedule::Due;
pub use worker::{Failure, Worker};
