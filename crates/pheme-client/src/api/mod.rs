//! What the HTTP API sends and takes. The server builds its OpenAPI document from these types.
//!
//! Times are Unix milliseconds. Requests refuse fields that they do not know; answers may gain some.

pub mod accounts;
pub mod cluster;
pub mod content;
pub mod groups;
pub mod messages;
pub mod mqtt;
mod problem;
pub mod queues;
pub mod reading;
pub mod schedule;
pub mod topics;

pub use problem::{Code, Problem};

/// The request header that makes a write safe to repeat.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
