//! SQLite values as bytes, keeping their type and bits. Rows and keys are such values, one after another.

use prost::encoding::{decode_varint, encode_varint};
use rusqlite::types::{Value, ValueRef};

use super::error::{Error, Result};

const NULL: u8 = 0;
const INTEGER: u8 = 1;
const REAL: u8 = 2;
const TEXT: u8 = 3;
const BLOB: u8 = 4;

/// Room for a hash with a prefix, so that most keys take one allocation.
const USUAL_KEY_BYTES: usize = 96;
const UNREADABLE: Error = Error::Malformed("a value cannot be decoded");

pub fn push(out: &mut Vec<u8>, value: ValueRef<'_>) {
    let mut tagged = |tag, bytes: &[u8]| {
        out.push(tag);
        if matches!(tag, TEXT | BLOB) {
            encode_varint(bytes.len() as u64, out);
        }
        out.extend_from_slice(bytes);
    };
    match value {
        ValueRef::Null => tagged(NULL, &[]),
        // With the sign bit flipped, bytes sort as numbers do, and neighbouring keys share pages.
        ValueRef::Integer(number) => tagged(INTEGER, &(number ^ i64::MIN).to_be_bytes()),
        ValueRef::Real(number) => tagged(REAL, &number.to_be_bytes()),
        ValueRef::Text(bytes) => tagged(TEXT, bytes),
        ValueRef::Blob(bytes) => tagged(BLOB, bytes),
    }
}

/// Encodes a key so that two keys have the same bytes exactly when SQLite holds them equal.
pub fn key<'a>(parts: impl IntoIterator<Item = ValueRef<'a>>) -> Vec<u8> {
    let mut out = Vec::with_capacity(USUAL_KEY_BYTES);
    parts.into_iter().for_each(|part| push_key_part(&mut out, part));
    out
}

pub fn push_key_part(out: &mut Vec<u8>, part: ValueRef<'_>) {
    const INTEGER_RANGE: std::ops::Range<f64> = i64::MIN as f64..i64::MAX as f64;
    match part {
        ValueRef::Real(number) if number.fract() == 0.0 && INTEGER_RANGE.contains(&number) => {
            push(out, ValueRef::Integer(number as i64));
        }
        other => push(out, other),
    }
}

pub fn decode(mut bytes: &[u8]) -> Result<Vec<ValueRef<'_>>> {
    let mut values = Vec::with_capacity(16);
    while let Some(&tag) = bytes.split_off_first() {
        values.push(match tag {
            NULL => ValueRef::Null,
            INTEGER => ValueRef::Integer(i64::from_be_bytes(take_word(&mut bytes)?) ^ i64::MIN),
            REAL => match f64::from_be_bytes(take_word(&mut bytes)?) {
                // SQLite holds no NaN, and would store NULL in its place.
                number if number.is_nan() => return Err(UNREADABLE),
                number => ValueRef::Real(number),
            },
            TEXT => ValueRef::Text(take_sized(&mut bytes)?),
            BLOB => ValueRef::Blob(take_sized(&mut bytes)?),
            _ => return Err(UNREADABLE),
        });
    }
    Ok(values)
}

/// Decodes for people to read, so text that is not UTF-8 is patched rather than refused.
pub fn decode_owned(bytes: &[u8]) -> Result<Vec<Value>> {
    let owned = |value| match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(bytes) => Value::Text(String::from_utf8_lossy(bytes).into_owned()),
        ValueRef::Blob(bytes) => Value::Blob(bytes.to_vec()),
    };
    Ok(decode(bytes)?.into_iter().map(owned).collect())
}

fn take_word(bytes: &mut &[u8]) -> Result<[u8; 8]> {
    let (word, rest) = bytes.split_first_chunk().ok_or(UNREADABLE)?;
    *bytes = rest;
    Ok(*word)
}

fn take_sized<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = decode_varint(bytes).ok().and_then(|length| usize::try_from(length).ok());
    length.and_then(|length| bytes.split_off(..length)).ok_or(UNREADABLE)
}
