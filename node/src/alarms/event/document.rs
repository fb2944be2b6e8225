//! Splits a request body or a file into its JSON objects.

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
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value = value.map_err(not_json)?;
        let objects = if value.get().starts_with('[') {
            serde_json::from_str(value.get()).map_err(not_json)?
        } else {
            vec![value]
        };
        for json in objects.into_iter().map(RawValue::get) {
            let item = read(json).map_err(|cause| InputError::Event {
                line: line_at(json.as_ptr().addr() - document.as_ptr().addr()),
                number: items.len() + 1,
                cause,
            })?;
            items.push(item);
        }
    }
    Ok(items)
}
