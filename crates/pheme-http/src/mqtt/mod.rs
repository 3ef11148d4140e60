//! MQTT on the HTTP port: its clients' WebSocket, and the routes that map its topics.

mod door;
mod frames;
mod routes;
mod socket;

pub(crate) use door::{Door, upgrade};
use utoipa_axum::routes;

use crate::openapi::Routes;

pub(crate) fn routes() -> Routes {
    Routes::tagged("mqtt").with(routes!(routes::list_routes, routes::set_route, routes::remove_route))
}
