//! Listing, setting and removing routes.

use std::sync::Arc;

use axum::http::StatusCode;
use pheme_broker::access::{Action, Resource, is_filter};
use pheme_broker::route::{DEFAULT_TOPIC, ROUTE_FILTER_MAX_BYTES, RouteError};
use pheme_broker::{CreateTopicError, Topic};
use pheme_client::api::mqtt::{Route, RouteList, RouteQuery};
use pheme_mqtt::routing::{filters_overlap, new_topic};

use crate::extract::{Change, Query};
use crate::login::Caller;
use crate::problem::{Code, Problem};
use crate::reply::Json;
use crate::topics::{catch_up, find};

/// List the routes to topics that the caller has any permission on
///
/// One who may describe the cluster sees them all.
#[utoipa::path(get, path = "/v1/mqtt/routes", responses((status = OK, description = "The routes", body = RouteList)))]
pub(super) async fn list_routes(caller: Caller) -> Json<RouteList> {
    // A node that is cut off still says what it knows.
    let _ = catch_up(&caller.broker).await;
    let may_see = |resource: Resource<'_>| caller.principal.check(Action::Describe, resource).is_ok();
    let visible = |route: &Route| may_see(Resource::Cluster) || may_see(Resource::Topic(&route.topic));
    let mut routes: Vec<_> = in_force(&caller).filter(visible).collect();
    routes.sort_unstable();
    Json(RouteList { routes })
}

/// Have a topic hold the MQTT topics that a filter matches
///
/// It replaces the route with the same filter. A missing topic is created, if the caller may manage it.
#[utoipa::path(
    put,
    path = "/v1/mqtt/routes",
    request_body = Route,
    responses((status = OK, description = "It is in force", body = Route))
)]
pub(super) async fn set_route(
    Change { caller, body: route, once, .. }: Change<Route>,
) -> Result<Json<Route>, Problem> {
    check_change(&caller, &route.filter, Some(&route.topic)).await?;
    let topic = find_or_create(&caller, &route.topic).await?;
    caller.broker.set_route(&route.filter, &topic, once).await?;
    Ok(Json(route))
}

/// Remove a route, and leave its topic as it is
#[utoipa::path(
    delete,
    path = "/v1/mqtt/routes",
    params(RouteQuery),
    responses((status = NO_CONTENT, description = "It is gone"))
)]
pub(super) async fn remove_route(
    query: Result<Query<RouteQuery>, Problem>,
    Change { caller, once, .. }: Change,
) -> Result<StatusCode, Problem> {
    // The login is judged first.
    let Query(RouteQuery { filter }) = query?;
    check_change(&caller, &filter, None).await?;
    caller.broker.remove_route(&filter, once).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn in_force(caller: &Caller) -> impl Iterator<Item = Route> + use<> {
    let routes = caller.broker.routes().into_iter().filter(|route| route.retired_at.is_none());
    routes.map(|route| Route { filter: route.filter, topic: route.topic })
}

/// A change moves messages from under one topic's permissions to under another's. So it is for one who could read
/// and write them wherever they are and will be, and who manages the cluster, since other clients may be shut out.
async fn check_change(caller: &Caller, filter: &str, new_topic: Option<&str>) -> Result<(), Problem> {
    caller.check(Action::Manage, Resource::Cluster)?;
    if !is_filter(filter) || filter.len() > ROUTE_FILTER_MAX_BYTES {
        return Err(RouteError::InvalidFilter.into());
    }
    catch_up(&caller.broker).await?;
    let touched: Vec<_> = in_force(caller).filter(|route| filters_overlap(&route.filter, filter)).collect();
    let topics = new_topic.into_iter().chain(touched.iter().map(|route| route.topic.as_str()));
    let topics = topics.filter(|&topic| topic != DEFAULT_TOPIC).map(Resource::RoutedTopic);
    for resource in std::iter::once(Resource::Mqtt(filter)).chain(topics) {
        caller.check(Action::Read, resource)?;
        caller.check(Action::Write, resource)?;
    }
    Ok(())
}

async fn find_or_create(caller: &Caller, name: &str) -> Result<Arc<Topic>, Problem> {
    // Any MQTT client brings the default topic about.
    let may_create = name == DEFAULT_TOPIC || caller.check(Action::Manage, Resource::Topic(name)).is_ok();
    if may_create && caller.broker.topic(name).is_none() {
        match caller.broker.create_topic(new_topic(name)).await {
            Err(CreateTopicError::AlreadyExists) => {}
            created => return Ok(created?),
        }
    }
    find(&caller.broker, name).await
}

impl From<RouteError> for Problem {
    fn from(error: RouteError) -> Self {
        match error {
            RouteError::InvalidFilter => Self::invalid(error),
            RouteError::UnknownRoute => Self::new(Code::UnknownRoute, error),
            RouteError::Full => Self::new(Code::LimitReached, error),
            RouteError::Once(error) => error.into(),
            RouteError::Unavailable(error) => error.into(),
        }
    }
}
