//! The paths and their answers.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;

use crate::{Phase, Status, admin};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) fn router(status: Status, is_on_loopback: bool) -> Router {
    Router::new()
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .merge(admin::router(is_on_loopback))
        .fallback((
            StatusCode::NOT_FOUND,
            "not found; this listener serves /readyz, /metrics and /v1/cluster\n",
        ))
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

async fn metrics(State(status): State<Status>) -> Result<impl IntoResponse, StatusCode> {
    let body = status.encode_metrics().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, OPENMETRICS)], body))
}
