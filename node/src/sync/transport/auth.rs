//! The bearer key on a call.

use tonic::metadata::MetadataMap;
use tonic::{Request, Status};

use crate::sync::keys::Keys;

const HEADER: &str = "authorization";
const SCHEME: &str = "Bearer ";

pub fn present(keys: &Keys, metadata: &mut MetadataMap) {
    let value = keys.presented().and_then(|key| format!("{SCHEME}{key}").parse().ok());
    if let Some(mut value) = value {
        tonic::metadata::AsciiMetadataValue::set_sensitive(&mut value, true);
        metadata.insert(HEADER, value);
    }
}

/// Fails closed: with no key of its own, a node lets nobody in. The answer never says which check failed.
pub fn check(keys: &Keys, request: &Request<()>) -> Result<(), Status> {
    let offered =
        request.metadata().get(HEADER).and_then(|value| value.as_bytes().strip_prefix(SCHEME.as_bytes()));
    match offered {
        Some(key) if keys.accept(key) => Ok(()),
        _ => Err(Status::permission_denied("key mismatch")),
    }
}
