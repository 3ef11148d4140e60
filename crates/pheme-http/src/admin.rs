//! The admin API: looking at the cluster, and changing its nodes.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::middleware::map_request_with_state;
use axum::response::Response;
use axum::routing::{delete, get, post};
use pheme_broker::{Broker, NodeId};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::limits::{ADMIN_BODY_MAX_BYTES, ADMIN_BODY_TIMEOUT};
use crate::problem::json;
use crate::{Problem, Status, guard};

const JSON: &str = "application/json";

/// The body of `POST /v1/cluster/nodes`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewNode {
    /// The fresh node's peer address.
    pub peer: String,
}

/// The answer to a change.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChangedNode {
    /// The node that was added, is being removed, or is left behind by a takeover.
    pub node: NodeId,
}

pub(crate) fn router(is_on_loopback: bool) -> Router<Status> {
    Router::new()
        .route("/v1/cluster", get(show))
        .route("/v1/cluster/nodes", post(add))
        .route("/v1/cluster/nodes/{node}", delete(remove))
        .route("/v1/cluster/takeover", post(take_over))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this path takes the methods in the Allow header")
        })
        .route_layer(map_request_with_state(is_on_loopback, guard::refuse_web_pages))
}

fn broker(status: &Status) -> Result<Broker, Problem> {
    status.broker().ok_or_else(|| {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("the node is {}; try again", status.phase()))
    })
}

async fn show(State(status): State<Status>) -> Result<Response, Problem> {
    Ok(json(StatusCode::OK, JSON, &broker(&status)?.cluster().status()))
}

async fn add(State(status): State<Status>, body: Body) -> Result<Response, Problem> {
    let body = timeout(ADMIN_BODY_TIMEOUT, to_bytes(body, ADMIN_BODY_MAX_BYTES))
        .await
        .map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"))?
        .map_err(|_| {
            Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a body has at most {ADMIN_BODY_MAX_BYTES} bytes"),
            )
        })?;
    let NewNode { peer } = serde_json::from_slice(&body).map_err(|error| {
        Problem::new(
            StatusCode::BAD_REQUEST,
            format!(r#"the body must be {{"peer": "HOST:PORT"}} ({error})"#),
        )
    })?;
    let node = broker(&status)?.cluster().add(&peer).await?;
    Ok(json(StatusCode::OK, JSON, &ChangedNode { node }))
}

async fn remove(
    State(status): State<Status>,
    which: Result<Path<String>, PathRejection>,
) -> Result<Response, Problem> {
    let Path(which) = which.map_err(|error| Problem::new(error.status(), error))?;
    let node = broker(&status)?.cluster().remove(&which).await?;
    Ok(json(StatusCode::ACCEPTED, JSON, &ChangedNode { node }))
}

async fn take_over(State(status): State<Status>) -> Result<Response, Problem> {
    let node = broker(&status)?.cluster().take_over()?;
    Ok(json(StatusCode::ACCEPTED, JSON, &ChangedNode { node }))
}
