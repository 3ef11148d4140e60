//! Pheme's HTTP listener: the API under `/v1`, MQTT at `/mqtt`, `GET /readyz` and `GET /metrics`.
//!
//! The listener starts before the store is recovered and ends after it is closed, so that a
//! supervisor can tell a busy node from a dead one. It learns about the node through [`Status`].
//!
//! Each area of the API is a module with a `routes()`. Its handlers take a `Caller` to read or a
//! `Change` to write, answer with `Json` or a `Problem`, and are described by `#[utoipa::path]`.

mod accounts;
mod body;
mod cluster;
mod cluster_metrics;
mod extract;
mod groups;
mod guard;
mod limits;
mod listener;
mod login;
mod long_poll;
mod mqtt;
mod openapi;
mod problem;
mod queues;
mod reply;
mod routes;
mod schedule;
mod status;
mod topics;

pub use listener::{serve, serve_until};
pub use status::{Phase, Status};
