//! The HTTP API. Everything under `/v1` needs the bearer token; health and metrics do not.

mod alarms;
mod auth;
mod error;
mod job;
mod linger;
mod metrics;
mod payload;
mod redundancy;
mod replica;
mod server;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use secrecy::SecretString;
use serde_json::json;

pub use self::alarms::{DeadQuery, Discarded, Receipts};
pub use self::error::{ApiError, ErrorBody};
pub use self::payload::Payload;
pub use self::redundancy::SwitchedOver;
pub use self::replica::{Parked, ParkedRetried, Quarantined, Verified};
pub use self::server::{Limits, Server};
use crate::node::{Driver, HealthStatus, Parts, Status};

type Shared = State<Arc<Parts>>;

pub fn routes(parts: Arc<Parts>, token: &SecretString) -> Router {
    let guarded = Router::new()
        .route("/status", get(status))
        .route("/deployment/artifact", get(artifact))
        .merge(alarms::routes())
        .merge(redundancy::routes())
        .merge(replica::routes())
        .fallback(no_such_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn_with_state(auth::Token::new(token), auth::require));
    Router::new()
        .route("/healthz", get(async || Json(json!({ "status": "alive" }))))
        .route("/health/ready", get(ready))
        .route("/health/active", get(active))
        .route("/metrics", get(metrics::scrape))
        .method_not_allowed_fallback(wrong_method)
        .nest("/v1", guarded)
        .fallback(no_such_route)
        .with_state(parts)
}

async fn status(State(parts): Shared) -> Json<Status> {
    Json(parts.read_status().await)
}

async fn artifact(State(parts): Shared) -> Result<Response, ApiError> {
    let (deployment, artifact) = driver(&parts)?.deployments.running().ok_or_else(|| {
        ApiError::new(StatusCode::NOT_FOUND, "no_deployment", "no artifact is running; /v1/status says why")
    })?;
    let headers = [
        ("content-type", "application/octet-stream".into()),
        ("content-length", artifact.bytes().to_string()),
        (header::ETAG.as_str(), format!("\"{}\"", artifact.sha256())),
        ("x-localdb-generation", deployment.generation.to_string()),
    ];
    Ok((headers, Body::from_stream(artifact.stream())).into_response())
}

async fn ready(State(parts): Shared) -> impl IntoResponse {
    let health = parts.read_status().await.health;
    (ok_if(health.status != HealthStatus::Unhealthy), Json(health))
}

async fn active(State(parts): Shared) -> impl IntoResponse {
    let active = parts.may_drain();
    (ok_if(active), Json(json!({ "active": active, "role": parts.role() })))
}

async fn no_such_route() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "not_found", "there is no such route")
}

async fn wrong_method() -> ApiError {
    ApiError::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "method_not_allowed",
        "the Allow header lists this route's methods",
    )
}

fn ok_if(condition: bool) -> StatusCode {
    if condition { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

fn driver(parts: &Parts) -> Result<&Driver, ApiError> {
    parts.driver.as_ref().ok_or_else(|| {
        ApiError::new(
            StatusCode::CONFLICT,
            "not_a_driver",
            "this node has no database: node.roles lacks driver",
        )
    })
}
