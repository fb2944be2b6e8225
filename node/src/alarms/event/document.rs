//! Splits a request body or a file into its JSON objects.

use std::fmt;

use serde::Deserializer as _;
use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::EventError;

/// What is wrong with a document, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InputError {
    #[error("there is no event in it; expected a JSON object, an array of them, or JSON Lines")]
    Empty,
    #[error("line {line} is not UTF-8 text; save the file as UTF-8")]
    Encoding { line: usize },
    /// The parser's message has the line and column.
    #[error("not valid JSON: {0}")]
    Json(String),
    #[error("line {line}, event {number}: {cause}")]
    Event { line: usize, number: usize, cause: EventError },
}

/// Calls `read` with the exact text of each object in one object, an array, or JSON Lines.
pub(in crate::alarms) fn read_objects<T>(
    document: &[u8],
    read: impl Fn(&str) -> Result<T, EventError>,
) -> Result<Vec<T>, InputError> {
    let line_at = |offset: usize| 1 + document[..offset].iter().filter(|byte| **byte == b'\n').count();
    let text = str::from_utf8(document)
        .map_err(|error| InputError::Encoding { line: line_at(error.valid_up_to()) })?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Err(InputError::Empty);
    }

    let not_json = |error: serde_json::Error| InputError::Json(error.to_string());
    let mut items = Vec::new();
    let mut take = |json: &str| {
        let item = read(json).map_err(|cause| InputError::Event {
            line: line_at(json.as_ptr().addr() - document.as_ptr().addr()),
            number: items.len() + 1,
            cause,
        })?;
        items.push(item);
        Ok(())
    };
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let json = value.map_err(not_json)?.get();
        if json.starts_with('[') {
            serde_json::Deserializer::from_str(json)
                .deserialize_seq(EachItem(&mut take))
                .map_err(not_json)??;
        } else {
            take(json)?;
        }
    }
    Ok(items)
}

/// Hands on an array's items one at a time. A list of them all could take eight times the memory of the text.
struct EachItem<F>(F);

impl<'de, F: FnMut(&str) -> Result<(), InputError>> Visitor<'de> for EachItem<F> {
    type Value = Result<(), InputError>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self::Value, A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            if let Err(error) = (self.0)(item.get()) {
                // The parser takes an array that is left unfinished for an error of its own.
                return IgnoredAny.visit_seq(items).map(|_| Err(error));
            }
        }
        Ok(Ok(()))
    }
}
