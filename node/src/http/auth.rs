//! The bearer token.

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::ApiError;

/// The token's hash. Comparing hashes keeps even its length out of the timing.
#[derive(Clone)]
pub struct Token([u8; 32]);

impl Token {
    pub fn new(token: &SecretString) -> Self {
        Self(Sha256::digest(token.expose_secret()).into())
    }

    fn accepts(&self, authorization: &[u8]) -> bool {
        authorization.split_at_checked("bearer ".len()).is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case(b"bearer ")
                && Sha256::digest(token.trim_ascii())[..].ct_eq(&self.0).into()
        })
    }
}

pub async fn require(State(token): State<Token>, request: Request, next: Next) -> Response {
    let cause = match request.headers().get(header::AUTHORIZATION) {
        Some(authorization) if token.accepts(authorization.as_bytes()) => return next.run(request).await,
        Some(_) => "the bearer token is wrong",
        None => "this route needs the header `Authorization: Bearer TOKEN`",
    };
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    (challenge, ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", cause)).into_response()
}
