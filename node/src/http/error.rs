//! The one shape of every refusal.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub body: ErrorBody,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorBody {
    /// The cause, for a person.
    pub error: String,
    /// A stable name for programs to match on.
    pub code: String,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &str, cause: impl Into<String>) -> Self {
        Self { status, body: ErrorBody { error: cause.into(), code: code.into() } }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self.body)).into_response()
    }
}
