//! Role snapshots from a supervisor, and switchover.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{post, put};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ApiError, Payload, Shared, driver};
use crate::gate::{GateError, Role};
use crate::node::Parts;

/// Beyond the wait for the batch in flight: time for the new Primary to catch up.
const CATCH_UP_TIME: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub struct SwitchedOver {
    pub primary: String,
}

#[derive(Deserialize)]
struct Snapshot {
    role: String,
    ttl: String,
}

pub fn routes() -> Router<Arc<Parts>> {
    Router::new().route("/redundancy", put(appoint)).route("/switchover", post(switch_over))
}

async fn appoint(State(parts): Shared, Payload(body): Payload) -> Result<Json<Value>, ApiError> {
    let (role, ttl) = parse(&body).map_err(|error| {
        let cause = format!(r#"{error}; expected a body such as {{"role": "primary", "ttl": "30s"}}"#);
        ApiError::new(StatusCode::BAD_REQUEST, "invalid_snapshot", cause)
    })?;
    driver(&parts)?.gate.appoint(role, ttl).await?;
    Ok(Json(json!({ "role": role })))
}

fn parse(body: &[u8]) -> anyhow::Result<(Role, Duration)> {
    let snapshot: Snapshot = serde_json::from_str(str::from_utf8(body)?.trim_start_matches('\u{feff}'))?;
    let role = serde_json::from_value(snapshot.role.trim().to_lowercase().into())?;
    Ok((role, humantime::parse_duration(&snapshot.ttl)?))
}

async fn switch_over(State(parts): Shared) -> Result<Json<SwitchedOver>, ApiError> {
    let patience = parts.config.alarm_historian.call_timeout + CATCH_UP_TIME;
    Ok(Json(SwitchedOver { primary: driver(&parts)?.gate.switch_over(patience).await? }))
}

impl From<GateError> for ApiError {
    fn from(error: GateError) -> Self {
        let (status, code) = match error {
            GateError::NotExternal => (StatusCode::CONFLICT, "not_external"),
            GateError::Ttl => (StatusCode::BAD_REQUEST, "invalid_snapshot"),
            GateError::Switchover(_) => (StatusCode::CONFLICT, "switchover_refused"),
            GateError::Stopped => (StatusCode::SERVICE_UNAVAILABLE, "shutting_down"),
        };
        Self::new(status, code, error.to_string())
    }
}
