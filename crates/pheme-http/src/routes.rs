//! The paths and their answers.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;

use crate::{Phase, Status};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) fn router(status: Status) -> Router {
    Router::new()
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .fallback((StatusCode::NOT_FOUND, "not found; this listener serves /readyz and /metrics\n"))
        .with_state(status)
}

async fn readiness(State(status): State<Status>) -> impl IntoResponse {
    match status.phase() {
        Phase::Recovering => (StatusCode::SERVICE_UNAVAILABLE, "recovering\n"),
        Phase::Serving => (StatusCode::OK, "ready\n"),
        Phase::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
    }
}

async fn metrics(State(status): State<Status>) -> Result<impl IntoResponse, StatusCode> {
    let body = status.encode_metrics().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, OPENMETRICS)], body))
}
