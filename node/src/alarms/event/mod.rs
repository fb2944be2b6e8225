//! An alarm event and its identity.
//!
//! The id comes from the content alone, so every node gives the same event the same id, whether it
//! arrives by intake, migration or import, and however its JSON is spelled.

mod canonical;
mod document;

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use self::canonical::Canonical;
pub use self::document::InputError;
pub(super) use self::document::read_objects;

pub const MAX_EVENT_BYTES: usize = 1 << 20;
pub const MAX_ALARM_ID_BYTES: usize = 1024;
pub const MAX_NESTING: usize = 32;
/// Why a stored event is dead when its payload gives another id than the one that it is stored under.
pub(crate) const ALTERED: &str = "changed on disk: the payload no longer matches the id";

/// Why some text is not an event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EventError {
    #[error("not valid JSON: {0}")]
    Json(String),
    #[error("not UTF-8 text")]
    Encoding,
    #[error("an event must be a JSON object")]
    NotAnObject,
    #[error("{0} is required")]
    Missing(&'static str),
    #[error("{field} {problem}")]
    Invalid { field: &'static str, problem: String },
    #[error("the field {0:?} appears twice")]
    DuplicateKey(String),
    #[error("nested more than {MAX_NESTING} levels deep")]
    TooDeep,
    #[error("the event is {0} bytes; the limit is {MAX_EVENT_BYTES}")]
    TooLarge(usize),
}

impl From<serde_json::Error> for EventError {
    fn from(error: serde_json::Error) -> Self {
        Self::Json(error.to_string())
    }
}

/// A valid event, with its payload exactly as it was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub(super) id: String,
    pub(super) alarm_id: String,
    pub(super) payload: String,
}

impl Event {
    /// Reads one JSON object. Size is not limited here, so that what is already stored stays readable.
    pub fn parse(json: &str) -> Result<Self, EventError> {
        let payload = json.trim_start_matches('\u{feff}');
        let Canonical { alarm_id, time, bytes } = Canonical::of(payload)?;
        Ok(Self {
            id: format!("{}-{}", time_prefix(time), digest(&bytes)),
            alarm_id,
            payload: payload.into(),
        })
    }

    /// Reads one object, an array of them, or JSON Lines.
    pub fn parse_all(document: &[u8]) -> Result<Vec<Self>, InputError> {
        read_objects(document, |json| match json.len() {
            ..=MAX_EVENT_BYTES => Self::parse(json),
            length => Err(EventError::TooLarge(length)),
        })
    }

    pub(super) fn from_bytes(payload: &[u8]) -> Result<Self, EventError> {
        Self::parse(str::from_utf8(payload).map_err(|_| EventError::Encoding)?)
    }

    /// The event time to the millisecond, which keeps index writes local, then a SHA-256.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn payload(&self) -> &str {
        &self.payload
    }
}

/// The id of a payload that is no event, and so has neither a time nor a canonical form.
pub(super) fn unparsable_id(payload: &[u8]) -> String {
    format!("00000000T000000.000Z-{}", digest(payload))
}

fn time_prefix(time: Timestamp) -> impl std::fmt::Display {
    time.strftime("%Y%m%dT%H%M%S%.3fZ")
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
