//! The routes that say which topic holds the messages of which MQTT topics.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// Where the messages of some MQTT topics are kept.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// The MQTT topics.
    #[schema(example = "sensors/#")]
    pub filter: String,
    /// The topic that holds them.
    #[schema(example = "telemetry")]
    pub topic: String,
}

/// The routes in force.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RouteList {
    /// In order of filter.
    pub routes: Vec<Route>,
}

/// Names a route.
#[derive(Clone, Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RouteQuery {
    /// Its filter, with `+` as `%2B` and `#` as `%23`.
    pub filter: String,
}
