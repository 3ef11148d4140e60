//! The areas of the API put together, and the paths beside them.

use std::sync::{Arc, LazyLock};

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Router};
use bytes::Bytes;
use pheme_broker::access::{Action, Resource};
use pheme_net::Peer;

use crate::login::Caller;
use crate::openapi::Routes;
use crate::problem::{Code, Problem};
use crate::reply::json_response;
use crate::{Phase, Status, accounts, cluster, groups, mqtt, openapi, queues, schedule, topics};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

fn areas() -> impl IntoIterator<Item = Routes> {
    [
        accounts::routes(),
        cluster::routes(),
        groups::routes(),
        mqtt::routes(),
        queues::routes(),
        schedule::routes(),
        topics::routes(),
    ]
}

pub(crate) fn router(status: Status) -> Router {
    let (api, description) = openapi::assemble(areas());
    // Written when it is first asked for, so that a start does not wait for it.
    let document = Arc::new(LazyLock::new(move || Bytes::from(openapi::complete(&description).to_string())));
    api.route("/v1/openapi.json", get(move || std::future::ready(json_response(Bytes::clone(&document)))))
        .route("/mqtt", get(mqtt::upgrade))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .method_not_allowed_fallback(async || {
            Problem::new(Code::MethodNotAllowed, "this path takes the methods in the Allow header")
        })
        .fallback(async || {
            Problem::new(
                Code::NotFound,
                "this listener serves /readyz, /metrics, /mqtt and the paths in /v1/openapi.json",
            )
        })
        .with_state(status)
}

async fn readiness(State(status): State<Status>) -> impl IntoResponse {
    let phase = status.phase();
    let code = if phase == Phase::Serving { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let problem = status
        .broker()
        .filter(|_| phase == Phase::CatchingUp)
        .and_then(|broker| broker.cluster().status().problem);
    (code, problem.map_or_else(|| format!("{phase}\n"), |problem| format!("{phase}: {problem}\n")))
}

async fn metrics(
    State(status): State<Status>,
    Extension(peer): Extension<Peer>,
    caller: Result<Caller, Problem>,
) -> Result<impl IntoResponse, Problem> {
    // While the store is closed no login can be checked, and there are only the metrics of the process.
    if status.broker().is_some() || !peer.is_loopback_listener {
        caller?.check(Action::Describe, Resource::Cluster)?;
    }
    let body = status.encode_metrics().map_err(|error| Problem::new(Code::Internal, error))?;
    Ok(([(CONTENT_TYPE, OPENMETRICS)], body))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// The document has one schema of each name, and would silently keep the first.
    #[test]
    fn no_two_areas_give_one_name_to_different_schemas() {
        let mut known = BTreeMap::new();
        for area in areas() {
            for (name, schema) in openapi::assemble([area]).1.components.unwrap().schemas {
                assert!(*known.entry(name.clone()).or_insert_with(|| schema.clone()) == schema, "{name}");
            }
        }
    }
}
