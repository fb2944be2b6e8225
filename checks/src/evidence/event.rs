//! What makes a payload an event, and two payloads one event, as `docs/alarms.md` tells it.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

const KNOWN_NAMES: [&str; 10] = [
    "AlarmId",
    "TimestampUtc",
    "EquipmentPath",
    "AlarmName",
    "AlarmTypeName",
    "Severity",
    "EventKind",
    "Message",
    "User",
    "Comment",
];
const MAX_EVENT_BYTES: usize = 1 << 20;
const MAX_ALARM_ID_BYTES: usize = 1024;
const MAX_NESTING: usize = 32;

pub struct Event {
    /// The same for every spelling.
    pub identity: String,
    /// Whether it is plainly within the rules, so that a node has no reason to make it a dead letter.
    pub is_beyond_doubt: bool,
}

impl Event {
    pub fn read(payload: &str) -> Option<Self> {
        let Fields(given) = serde_json::from_str(payload.trim_start_matches('\u{feff}')).ok()?;
        let known = |name: &str| KNOWN_NAMES.into_iter().find(|known| known.eq_ignore_ascii_case(name));
        let named = given.into_iter().map(|(name, value)| (known(&name).map_or(name, String::from), value));
        let mut fields = spell_fields(named, 1)?;
        fields.retain(|name, value| value != "null" || known(name).is_none());

        let text = |name: &str| serde_json::from_str::<String>(fields.get(name)?).ok();
        let (alarm_id, time, severity) = (text("AlarmId")?, text("TimestampUtc")?, text("Severity"));
        let instant = time
            .trim()
            .parse::<Timestamp>()
            .or_else(|_| Offset::UTC.to_timestamp(time.trim().parse::<DateTime>()?));
        fields.insert("TimestampUtc".into(), instant.ok()?.to_string());
        if let Some(spelled) = fields.get_mut("Severity") {
            *spelled =
                number(severity.as_deref().unwrap_or(spelled.as_str())).unwrap_or_else(|| spelled.clone());
        }
        // The replacement character may stand for bytes that were not UTF-8.
        let is_beyond_doubt = payload.len() <= MAX_EVENT_BYTES
            && !payload.contains(char::REPLACEMENT_CHARACTER)
            && !alarm_id.trim().is_empty()
            && alarm_id.len() <= MAX_ALARM_ID_BYTES
            && is_usual_time(&time);
        Some(Self { identity: format!("{fields:?}"), is_beyond_doubt })
    }
}

/// Date and time in full. ISO 8601 has many rarer forms, which a node need not read.
fn is_usual_time(time: &str) -> bool {
    let shape: String = time.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    shape.strip_prefix("0000-00-00T00:00:00").is_some_and(|rest| {
        ["", "Z", "+00:00", "-00:00"]
            .contains(&rest.strip_prefix('.').map_or(rest, |digits| digits.trim_start_matches('0')))
    })
}

fn number(text: &str) -> Option<String> {
    let text = text.trim();
    text.parse::<serde_json::Number>().ok()?;
    let whole = text.split_once('.').filter(|(_, fraction)| fraction.trim_matches('0').is_empty());
    Some(whole.map_or(text, |(whole, _)| whole).to_owned())
}

/// None if a name comes twice.
fn spell_fields<'a>(
    fields: impl Iterator<Item = (String, &'a RawValue)>,
    depth: usize,
) -> Option<BTreeMap<String, String>> {
    let mut spelled = BTreeMap::new();
    for (name, value) in fields {
        spelled.insert(name, spell(value, depth)?).is_none().then_some(())?;
    }
    Some(spelled)
}

/// A value without its order, spacing and escapes. Numbers stay as they were written.
fn spell(value: &RawValue, depth: usize) -> Option<String> {
    let json = value.get();
    let parts: Vec<String> = match json.as_bytes()[0] {
        b'{' | b'[' if depth >= MAX_NESTING => return None,
        b'{' => {
            let fields = spell_fields(serde_json::from_str::<Fields>(json).ok()?.0.into_iter(), depth + 1)?;
            fields.iter().map(|(name, value)| format!("{name:?}:{value}")).collect()
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            items.into_iter().map(|item| spell(item, depth + 1)).collect::<Option<_>>()?
        }
        b'"' => return serde_json::to_string(&serde_json::from_str::<String>(json).ok()?).ok(),
        _ => return Some(json.to_owned()),
    };
    Some(format!("{}{}{}", &json[..1], parts.join(","), &json[json.len() - 1..]))
}

/// An object's fields, repeated ones included.
#[derive(Default)]
struct Fields<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Fields<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(fields: &str) -> Option<String> {
        let payload = format!(r#"{{"AlarmId":"a","TimestampUtc":"2026-05-01T10:00:00Z",{fields}}}"#);
        Event::read(&payload).map(|event| event.identity)
    }

    #[test]
    fn only_the_known_names_are_folded() {
        assert_eq!(with(r#""severity":"700","user":null"#), with(r#""Severity":700.0"#));
        assert_eq!(with(r#""X":{"a":1, "b":[2]}"#), with(r#""X":{"b":[ 2 ],"a":1}"#));
        for other in [r#""x":1.0"#, r#""X":"1.0""#, r#""X":1.00"#, r#""X":1.0,"Y":null"#] {
            assert_ne!(with(r#""X":1.0"#), with(other));
        }
        assert_eq!(with(r#""X":1,"X":1"#), None);
    }

    #[test]
    fn a_rare_form_of_time_is_not_held_against_a_node() {
        assert!(is_usual_time("2026-05-01T10:00:00.1234567+02:00") && is_usual_time("2026-05-01T10:00:00"));
        assert!(!is_usual_time("2026-05-01") && !is_usual_time("2026-05-01T10:00:00Z[UTC]"));
    }
}
