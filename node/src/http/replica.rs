//! The routes that look into replication: the comparison of the copies, and the rows that sync set apart.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use jiff::Timestamp;
use rusqlite::types::Value as SqlValue;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{ApiError, Shared, driver};
use crate::engine::{self, LocalDb};
use crate::node::Parts;
use crate::sync::{TableComparison, VerifyError};
use crate::task::blocking;

#[derive(Serialize, Deserialize)]
pub struct Verified {
    pub equal: bool,
    pub tables: Vec<TableComparison>,
}

#[derive(Serialize, Deserialize)]
pub struct Parked {
    pub table: String,
    pub key: Vec<Value>,
    pub deleted: bool,
    pub error: String,
    pub parked_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct ParkedRetried {
    pub applied: u64,
    /// Still.
    pub parked: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Quarantined {
    pub table: String,
    pub removed_at: Timestamp,
    pub values: Map<String, Value>,
}

pub fn routes() -> Router<Arc<Parts>> {
    Router::new()
        .route("/verify", post(verify))
        .route("/parked", get(parked))
        .route("/parked/retry", post(retry_parked))
        .route("/quarantine", get(quarantined))
}

async fn verify(State(parts): Shared) -> Result<Json<Verified>, ApiError> {
    let tables = driver(&parts)?.replicator.verify().await.map_err(|error| match error {
        VerifyError::Engine(error) => storage_failed(error),
        other => ApiError::new(StatusCode::CONFLICT, "not_comparable", other.to_string()),
    })?;
    Ok(Json(Verified { equal: tables.iter().all(|table| table.equal), tables }))
}

async fn parked(State(parts): Shared) -> Result<Json<Vec<Parked>>, ApiError> {
    let show = |engine::ParkedRow { table, key, deleted, error, parked_at }| {
        let key = key.into_iter().map(to_json).collect();
        Parked { table, key, deleted, error, parked_at }
    };
    answer(&parts, move |db| Ok(db.parked()?.into_iter().map(show).collect())).await
}

async fn retry_parked(State(parts): Shared) -> Result<Json<ParkedRetried>, ApiError> {
    answer(&parts, |db| Ok(ParkedRetried { applied: db.retry_parked()?, parked: db.stats().parked_rows }))
        .await
}

async fn quarantined(State(parts): Shared) -> Result<Json<Vec<Quarantined>>, ApiError> {
    let show = |engine::QuarantinedRow { table, values, removed_at }| {
        let values = values.into_iter().map(|(column, value)| (column, to_json(value))).collect();
        Quarantined { table, removed_at, values }
    };
    answer(&parts, move |db| Ok(db.quarantined()?.into_iter().map(show).collect())).await
}

async fn answer<T: Send + 'static>(
    parts: &Parts,
    work: impl FnOnce(&LocalDb) -> engine::Result<T> + Send + 'static,
) -> Result<Json<T>, ApiError> {
    let db = driver(parts)?.db.clone();
    blocking(move || work(&db)).await.map(Json).map_err(storage_failed)
}

fn storage_failed(error: engine::Error) -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "storage_failed", error.to_string())
}

fn to_json(value: SqlValue) -> Value {
    match value {
        SqlValue::Null => Value::Null,
        SqlValue::Integer(number) => number.into(),
        SqlValue::Real(number) => number.into(),
        SqlValue::Text(text) => text.into(),
        SqlValue::Blob(bytes) => json!({ "hex": hex::encode(bytes) }),
    }
}
