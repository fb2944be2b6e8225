//! Intake and dead letters.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::{ApiError, Shared, driver};
use crate::alarms::{
    AlarmSink, DeadFilter, DeadLetter, DeadPage, Event, EventError, InputError, Receipt, Retried, SinkError,
    Tally,
};
use crate::node::Parts;
use crate::task::blocking;

const DEFAULT_PAGE: usize = 100;
/// So little is parsed sooner than it is handed to another thread.
const SMALL_BODY_BYTES: usize = 8 << 10;

#[derive(Serialize, Deserialize)]
pub struct Receipts {
    pub results: Vec<Receipt>,
}

#[derive(Serialize, Deserialize)]
pub struct Discarded {
    pub discarded: u64,
}

/// A misspelt filter must not widen a discard, so unknown names are refused.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeadQuery {
    /// Separated by commas.
    pub id: Option<String>,
    pub error: Option<String>,
    pub all: Option<bool>,
    pub after: Option<String>,
    pub limit: Option<usize>,
}

type Answer<T> = Result<Json<T>, ApiError>;
type Selection = Result<Query<DeadQuery>, QueryRejection>;

pub fn routes() -> Router<Arc<Parts>> {
    Router::new()
        .route("/alarms", post(enqueue))
        .route("/dead", get(list))
        .route("/dead/retry", post(retry))
        .route("/dead/discard", post(discard))
        .route("/dead/import", post(import))
}

async fn enqueue(State(parts): Shared, job: Job) -> Answer<Receipts> {
    if job.body().len() <= SMALL_BODY_BYTES {
        let results = driver(&parts)?.sink.enqueue_pooled(Event::parse_all(job.body())?, job).await?;
        return Ok(Json(Receipts { results }));
    }
    with_sink(&parts, move |sink| Ok(Receipts { results: sink.enqueue(Event::parse_all(job.body())?)? }))
        .await
}

async fn list(State(parts): Shared, query: Selection) -> Answer<DeadPage> {
    let Query(query) = query?;
    let (filter, limit) = (query.filter()?, query.limit.unwrap_or(DEFAULT_PAGE));
    with_sink(&parts, move |sink| Ok(sink.dead_letters(&filter, query.after.as_deref(), limit)?)).await
}

async fn retry(State(parts): Shared, query: Selection, job: Job) -> Answer<Retried> {
    let filter = query?.deliberate_filter()?;
    with_sink(&parts, move |sink| {
        let _job = job;
        Ok(sink.retry_dead(&filter)?)
    })
    .await
}

async fn discard(State(parts): Shared, query: Selection, job: Job) -> Answer<Discarded> {
    let filter = query?.deliberate_filter()?;
    with_sink(&parts, move |sink| {
        let _job = job;
        Ok(Discarded { discarded: sink.discard_dead(&filter)? })
    })
    .await
}

async fn import(State(parts): Shared, job: Job) -> Answer<Tally> {
    with_sink(&parts, move |sink| Ok(sink.import_dead(DeadLetter::parse_all(job.body())?)?)).await
}

async fn with_sink<T: Send + 'static>(
    parts: &Parts,
    work: impl FnOnce(&AlarmSink) -> Result<T, ApiError> + Send + 'static,
) -> Answer<T> {
    let sink = driver(parts)?.sink.clone();
    blocking(move || work(&sink)).await.map(Json)
}

impl DeadQuery {
    fn filter(&self) -> Result<DeadFilter, ApiError> {
        // An unset shell variable must not turn into "everything".
        if [&self.id, &self.error].into_iter().flatten().any(|text| text.trim().is_empty()) {
            return Err(bad_filter("`id` and `error` cannot be empty"));
        }
        let ids = self.id.iter().flat_map(|ids| ids.split(',')).map(|id| id.trim().into()).collect();
        Ok(DeadFilter { ids, error: self.error.clone() })
    }

    fn deliberate_filter(&self) -> Result<DeadFilter, ApiError> {
        if self.after.is_some() || self.limit.is_some() {
            return Err(bad_filter("`after` and `limit` are only for listing"));
        }
        if self.id.is_none() && self.error.is_none() && self.all != Some(true) {
            return Err(bad_filter("choose dead letters with `id`, `error` or `all=true`"));
        }
        self.filter()
    }
}

fn bad_filter(cause: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, "invalid_filter", cause)
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        bad_filter(rejection.body_text())
    }
}

impl From<InputError> for ApiError {
    fn from(error: InputError) -> Self {
        let (status, code) = match error {
            InputError::Event { cause: EventError::TooLarge(_), .. } => {
                (StatusCode::PAYLOAD_TOO_LARGE, "event_too_large")
            }
            _ => (StatusCode::BAD_REQUEST, "invalid_alarm"),
        };
        Self::new(status, code, error.to_string())
    }
}

impl From<SinkError> for ApiError {
    fn from(error: SinkError) -> Self {
        let (status, code) = match error {
            SinkError::Disabled => (StatusCode::SERVICE_UNAVAILABLE, "sink_disabled"),
            SinkError::NotPrimary => (StatusCode::SERVICE_UNAVAILABLE, "not_primary"),
            SinkError::QueueFull { .. } => (StatusCode::SERVICE_UNAVAILABLE, "queue_full"),
            SinkError::ShutDown => (StatusCode::SERVICE_UNAVAILABLE, "shutting_down"),
            SinkError::DiskFull => (StatusCode::INSUFFICIENT_STORAGE, "disk_full"),
            SinkError::Storage(_) => (StatusCode::INTERNAL_SERVER_ERROR, "storage_failed"),
        };
        Self::new(status, code, error.to_string())
    }
}
