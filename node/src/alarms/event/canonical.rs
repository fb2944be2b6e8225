//! The one spelling of an event that its id is a hash of: compact JSON with sorted keys.
//!
//! Ids are stored and compared between builds, so any change here makes old events look new.

use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::{RawValue, to_raw_value};

use super::{EventError, MAX_ALARM_ID_BYTES, MAX_NESTING};
use crate::alarms::time;

const ALARM_ID: &str = "AlarmId";
const TIMESTAMP: &str = "TimestampUtc";
const SEVERITY: &str = "Severity";
const KNOWN_NAMES: [&str; 10] = [
    ALARM_ID,
    TIMESTAMP,
    SEVERITY,
    "EquipmentPath",
    "AlarmName",
    "AlarmTypeName",
    "EventKind",
    "Message",
    "User",
    "Comment",
];

pub(super) struct Canonical {
    pub alarm_id: String,
    pub time: Timestamp,
    pub bytes: Vec<u8>,
}

impl Canonical {
    pub fn of(json: &str) -> Result<Self, EventError> {
        if !json.trim_start().starts_with('{') {
            return Err(EventError::NotAnObject);
        }
        let mut fields: Fields = serde_json::from_str(json)?;
        check_nesting(json)?;
        for (name, _) in &mut fields.0 {
            if let Some(known) = KNOWN_NAMES.iter().find(|known| known.eq_ignore_ascii_case(name)) {
                *name = Cow::Borrowed(known);
            }
        }
        fields.sort()?;
        fields.0.retain(|(name, value)| value.get() != "null" || !KNOWN_NAMES.contains(&&**name));

        let alarm_id = alarm_id(fields.required_text(ALARM_ID)?)?;
        let time = instant(&fields.required_text(TIMESTAMP)?)?;
        let utc = to_raw_value(&format!("{time:.9}"))?;
        let severity = fields.get(SEVERITY).and_then(plain_number);
        for (name, value) in &mut fields.0 {
            match (&**name, &severity) {
                (TIMESTAMP, _) => *value = &utc,
                (SEVERITY, Some(number)) => *value = number,
                _ => {}
            }
        }
        let mut bytes = Vec::with_capacity(json.len() + 16);
        fields.write(&mut bytes)?;
        Ok(Self { alarm_id, time, bytes })
    }
}

/// One pass over valid JSON. Writing it out parses each level afresh, so it would find this out only slowly.
fn check_nesting(json: &str) -> Result<(), EventError> {
    let (mut bytes, mut depth, mut in_text) = (json.bytes(), 0, false);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_text = !in_text,
            _ if in_text => {}
            b'{' | b'[' if depth == MAX_NESTING => return Err(EventError::TooDeep),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    Ok(())
}

fn alarm_id(text: String) -> Result<String, EventError> {
    let problem = match text.len() {
        _ if text.trim().is_empty() => "is empty".into(),
        ..=MAX_ALARM_ID_BYTES => return Ok(text),
        length => format!("is {length} bytes; the limit is {MAX_ALARM_ID_BYTES}"),
    };
    Err(EventError::Invalid { field: ALARM_ID, problem })
}

fn instant(text: &str) -> Result<Timestamp, EventError> {
    time::parse(text).ok_or_else(|| EventError::Invalid {
        field: TIMESTAMP,
        problem: format!("{:?} is not a date and time such as 2027-01-31T08:15:00.123Z", excerpt(text)),
    })
}

fn excerpt(text: &str) -> String {
    text.chars().take(80).collect()
}

/// `"700"` and `700.0` are both `700`.
fn plain_number(value: &RawValue) -> Option<Box<RawValue>> {
    let unquoted = serde_json::from_str::<String>(value.get());
    let text = unquoted.as_deref().map_or(value.get(), str::trim);
    text.parse::<serde_json::Number>().ok()?;
    let whole = text.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    RawValue::from_string(whole.map_or(text, |(whole, _)| whole).into()).ok()
}

/// An object's fields with their values unparsed, which keeps duplicates visible and numbers as written.
struct Fields<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl Fields<'_> {
    fn sort(&mut self) -> Result<(), EventError> {
        self.0.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        match self.0.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(EventError::DuplicateKey(excerpt(&pair[0].0))),
            None => Ok(()),
        }
    }

    fn get(&self, field: &str) -> Option<&RawValue> {
        self.0.iter().find(|(name, _)| name == field).map(|(_, value)| *value)
    }

    fn required_text(&self, field: &'static str) -> Result<String, EventError> {
        let value = self.get(field).ok_or(EventError::Missing(field))?.get();
        if !value.starts_with('"') {
            return Err(EventError::Invalid { field, problem: "must be a string".into() });
        }
        Ok(serde_json::from_str(value)?)
    }

    fn write(&self, out: &mut Vec<u8>) -> Result<(), EventError> {
        write_list(out, *b"{}", &self.0, |out, (name, value)| {
            serde_json::to_writer(&mut *out, name)?;
            out.push(b':');
            write_value(out, value.get())
        })
    }
}

fn write_value(out: &mut Vec<u8>, json: &str) -> Result<(), EventError> {
    match json.as_bytes().first() {
        Some(b'{') => {
            let mut fields: Fields = serde_json::from_str(json)?;
            fields.sort()?;
            fields.write(out)?;
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(json)?;
            write_list(out, *b"[]", &items, |out, item| write_value(out, item.get()))?;
        }
        Some(b'"') if json.contains('\\') => {
            serde_json::to_writer(out, &serde_json::from_str::<String>(json)?)?
        }
        _ => out.extend_from_slice(json.as_bytes()),
    }
    Ok(())
}

fn write_list<T>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    items: &[T],
    write_item: impl Fn(&mut Vec<u8>, &T) -> Result<(), EventError>,
) -> Result<(), EventError> {
    out.push(open);
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_item(out, item)?;
    }
    out.push(close);
    Ok(())
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(KNOWN_NAMES.len())))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        #[derive(serde::Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Name(name), value)) = map.next_entry()? {
            self.0.push((name, value));
        }
        Ok(self)
    }
}
