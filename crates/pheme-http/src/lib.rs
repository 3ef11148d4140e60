//! Pheme's HTTP listener: `GET /readyz` and `GET /metrics`.
//!
//! The listener starts before the store is recovered and ends after it is closed, so that a
//! supervisor can tell a busy node from a dead one. It learns about the node through [`Status`].

mod limits;
mod listener;
mod routes;
mod status;

pub use limits::CONNECTIONS_MAX;
pub use listener::serve;
pub use status::{Phase, Status};
