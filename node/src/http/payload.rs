//! A request's body, read within the server's limits.

use axum::body::HttpBody;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use bytes::{Bytes, BytesMut};
use futures::StreamExt;

use super::{ApiError, Limits};

/// Use this in place of axum's body extractors, which have no deadline and do not answer in JSON.
pub struct Payload(pub Bytes);

impl<S: Sync> FromRequest<S> for Payload {
    type Rejection = ApiError;

    async fn from_request(request: Request, _state: &S) -> Result<Self, ApiError> {
        let Limits { body_bytes, body_timeout, .. } = request.extensions().get().copied().unwrap_or_default();
        let too_large = || {
            let cause = format!("the body is larger than the limit of {body_bytes} bytes");
            ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", cause)
        };
        if request.body().size_hint().lower() > body_bytes as u64 {
            return Err(too_large());
        }
        let read = async {
            let mut pieces = request.into_body().into_data_stream();
            let mut body = BytesMut::new();
            while let Some(piece) = pieces.next().await {
                let piece = piece.map_err(|error| {
                    ApiError::new(
                        StatusCode::BAD_REQUEST,
                        "body_incomplete",
                        format!("cannot read the body: {error}"),
                    )
                })?;
                if body.len() + piece.len() > body_bytes {
                    return Err(too_large());
                }
                body.extend_from_slice(&piece);
            }
            Ok(Self(body.freeze()))
        };
        tokio::time::timeout(body_timeout, read).await.map_err(|_| {
            let cause = format!("the body did not arrive within {body_timeout:?}");
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "body_too_slow", cause)
        })?
    }
}
