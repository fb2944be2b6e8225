//! Bounds the requests that wait on the database's writer, in number and in bytes.
//!
//! Behind a stalled disk they would otherwise take every connection, and health could not be asked.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::{ApiError, Limits, Payload};

#[derive(Clone)]
pub struct Room {
    /// The bytes that jobs may still take.
    bytes: Arc<Semaphore>,
    /// The last wait was in vain, so nobody waits until there is room again.
    is_jammed: Arc<AtomicBool>,
}

impl Room {
    pub fn new(limits: Limits) -> Self {
        Self { bytes: Arc::new(Semaphore::new(limits.job_bytes as usize)), is_jammed: Arc::default() }
    }

    async fn take(self, bytes: u32, patience: Duration) -> Option<OwnedSemaphorePermit> {
        let taken = match self.is_jammed.load(Ordering::Relaxed) {
            true => self.bytes.try_acquire_many_owned(bytes).ok(),
            false => timeout(patience, self.bytes.acquire_many_owned(bytes)).await.ok().and_then(Result::ok),
        };
        self.is_jammed.store(taken.is_none(), Ordering::Relaxed);
        taken
    }
}

/// A request's body, and the room that it takes until this is dropped.
pub struct Job {
    body: Bytes,
    _room: OwnedSemaphorePermit,
}

impl Job {
    pub fn body(&self) -> &[u8] {
        &self.body
    }
}

impl<S: Sync> FromRequest<S> for Job {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let limits: Limits = request.extensions().get().copied().unwrap_or_default();
        let room = request.extensions().get().cloned().unwrap_or_else(|| Room::new(limits));
        // A least size for each job bounds their number too.
        let charge = |bytes: u64| {
            let bytes = u32::try_from(bytes.min(limits.body_bytes as u64)).unwrap_or(u32::MAX);
            bytes.clamp(limits.job_bytes / limits.jobs, limits.job_bytes)
        };
        let at_most = charge(request.body().size_hint().upper().unwrap_or(u64::MAX));
        let Some(mut room) = room.take(at_most, limits.job_wait).await else {
            let cause =
                "too many requests are waiting for the database; nothing was stored, so try again later";
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "busy", cause));
        };
        let Payload(body) = Payload::from_request(request, state).await?;
        drop(room.split(at_most.saturating_sub(charge(body.len() as u64)) as usize));
        Ok(Self { body, _room: room })
    }
}
