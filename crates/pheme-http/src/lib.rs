//! Pheme's HTTP listener: `GET /readyz`, `GET /metrics` and the admin API under `/v1/cluster`.
//!
//! The listener starts before the store is recovered and ends after it is closed, so that a
//! supervisor can tell a busy node from a dead one. It learns about the node through [`Status`].

mod admin;
mod cluster_metrics;
mod guard;
mod limits;
mod listener;
mod problem;
mod routes;
mod status;

pub use admin::{ChangedNode, NewNode};
pub use listener::{serve, serve_until};
pub use problem::Problem;
pub use status::{Phase, Status};
