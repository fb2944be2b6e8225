//! The one choice of cryptography behind every TLS connection that the node makes or takes.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds in seconds and keeps the node small"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
