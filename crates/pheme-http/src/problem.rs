//! Errors as `application/problem+json`.

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use pheme_broker::cluster::AdminError;
use serde::{Deserialize, Serialize};

/// Why a request was refused.
#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    /// The HTTP status.
    pub status: u16,
    /// That status in words.
    pub title: String,
    /// A sentence that says what is wrong and what to do.
    pub detail: String,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl ToString) -> Self {
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        Self { status: status.as_u16(), title, detail: detail.to_string() }
    }
}

impl From<AdminError> for Problem {
    fn from(error: AdminError) -> Self {
        let status = match error {
            AdminError::UnknownNode(_) => StatusCode::NOT_FOUND,
            AdminError::Unreachable { .. } | AdminError::DidNotJoin(_) => StatusCode::BAD_GATEWAY,
            AdminError::NoMajority(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        json(status, "application/problem+json", &self)
    }
}

pub(crate) fn json(status: StatusCode, content_type: &'static str, value: &impl Serialize) -> Response {
    let body = serde_json::to_string(value).expect("the API's types have only strings as keys") + "\n";
    (status, [(CONTENT_TYPE, content_type)], body).into_response()
}
