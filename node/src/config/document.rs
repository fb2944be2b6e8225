//! From YAML to a flat map of settings, each still the text that was typed.
//!
//! Keeping the text means that `007` stays a name and `"8083"` is still a port. The reader follows the known
//! keys only, so it never descends further than a list inside a section.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::MAX_FILE_BYTES;
use super::tags::Untagged;

/// Every setting. A name with no dot stands outside the sections.
pub const KEYS: &[&str] = &[
    "node.name",
    "node.cluster_id",
    "node.roles",
    "secrets_dir",
    "http.listen",
    "http.token",
    "local_db.path",
    "local_db.sync_listen_address",
    "local_db.sync_listen_port",
    "local_db.peer_address",
    "local_db.api_key",
    "local_db.also_accept_api_key",
    "local_db.transport",
    "local_db.max_batch_size",
    "local_db.max_oplog_entries",
    "local_db.tombstone_retention",
    "central.url",
    "central.artifact_path",
    "central.apply_command",
    "central.apply_timeout",
    "redundancy.mode",
    "redundancy.preferred",
    "redundancy.failover_after",
    "alarm_historian.enabled",
    "alarm_historian.protocol",
    "alarm_historian.endpoint",
    "alarm_historian.api_key",
    "alarm_historian.ca_certificate",
    "alarm_historian.call_timeout",
    "alarm_historian.batch_size",
    "alarm_historian.drain_interval",
    "alarm_historian.max_events_per_second",
    "alarm_historian.max_attempts",
    "alarm_historian.capacity",
    "alarm_historian.when_full",
    "alarm_historian.dead_letter_retention",
    "alarm_historian.legacy_database",
];
const LIST_KEYS: &[&str] = &["node.roles", "central.apply_command"];

/// The YAML scanner takes quadratic time over nested brackets, so they are counted before it runs.
const MAX_BRACKETS: usize = 1000;

/// The settings that a file gives, by dotted key. A null is the same as leaving the key out.
#[derive(Default)]
pub struct Document {
    values: BTreeMap<String, Option<Vec<String>>>,
    text_bytes: usize,
}

impl Document {
    pub fn parse(yaml: &str) -> Result<Self, String> {
        if yaml.matches(['[', '{']).count() > MAX_BRACKETS {
            return Err(format!("nested too deeply: more than {MAX_BRACKETS} opening brackets"));
        }
        let mut document = Self::default();
        Mapping { document: &mut document, prefix: String::new() }
            .deserialize(serde_yaml::Deserializer::from_str(yaml))
            // Second, because the first pass bounds what aliases expand to.
            .and_then(|()| serde_yaml::from_str::<Untagged>(yaml))
            .map_err(|error| without_value(&error.to_string()) + unseen_cause(yaml, &error))?;
        Ok(document)
    }

    /// The items of a list, or the one value of any other setting.
    pub fn get(&self, key: &str) -> Option<&[String]> {
        debug_assert!(KEYS.contains(&key), "{key} is not in KEYS");
        self.values.get(key)?.as_deref()
    }

    /// Counts text as it is read, because an alias repeats text that the file holds only once.
    fn charge<E: Error>(&mut self, text: String) -> Result<String, E> {
        self.text_bytes += text.len();
        if self.text_bytes > MAX_FILE_BYTES {
            return Err(E::custom(format!("aliases expand to more than {} KiB", MAX_FILE_BYTES / 1024)));
        }
        Ok(text)
    }
}

/// Serde quotes a value of the wrong type, and that value may be a secret.
fn without_value(message: &str) -> String {
    let start = ["invalid type: ", "invalid value: "].iter().filter_map(|lead| message.find(lead)).min();
    match (start, message.rsplit_once(", expected ")) {
        (Some(start), Some((_, expected))) => format!("{}expected {expected}", &message[..start]),
        _ => message.to_owned(),
    }
}

/// The parser gives only a position, and in an editor these characters look like spaces.
fn unseen_cause(yaml: &str, error: &serde_yaml::Error) -> &'static str {
    match error.location().and_then(|place| yaml.lines().nth(place.line().saturating_sub(1))) {
        Some(line) if line.trim_start_matches(' ').starts_with('\t') => {
            "; that line is indented with a tab, and YAML needs spaces"
        }
        Some(line) if line.contains('\u{a0}') => "; that line has a no-break space, which YAML reads as text",
        _ => "",
    }
}

fn is_section(name: &str) -> bool {
    KEYS.iter().any(|key| key.split_once('.').is_some_and(|(section, _)| section == name))
}

fn unknown_key(prefix: &str, name: &str) -> String {
    // In `{token:abc}` the missing space makes the secret part of the key.
    let word: String = name.chars().take_while(|c| c.is_alphabetic() || "_-.".contains(*c)).collect();
    let typed = word.to_lowercase();
    let sections = KEYS.iter().filter_map(|key| Some(key.split_once('.')?.0));
    let distance = |key: &&str| {
        let here = key.strip_prefix(prefix).map(|local| strsim::damerau_levenshtein(&typed, local));
        let leaf = key.rsplit('.').next().unwrap_or(key);
        let elsewhere = 2 * strsim::damerau_levenshtein(&typed, leaf) + 1;
        here.map_or(elsewhere, |here| here.min(elsewhere))
    };
    let nearest = sections.chain(KEYS.iter().copied()).min_by_key(distance).unwrap_or_default();
    let shown: String = word.chars().take(24).collect();
    let cut = if shown == name { "" } else { "…" };
    format!("unknown key `{shown}{cut}` (the nearest valid one is `{nearest}`)")
}

/// The whole file, or one section of it.
struct Mapping<'a> {
    document: &'a mut Document,
    prefix: String,
}

impl<'de> DeserializeSeed<'de> for Mapping<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Mapping<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("`key: value` lines")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_none<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { document, prefix } = self;
        while let Some(key) = map.next_key_seed(Key { document, prefix: &prefix })? {
            let value = if is_section(&key) {
                map.next_value_seed(Mapping { document, prefix: format!("{key}.") })?;
                None
            } else if LIST_KEYS.contains(&key.as_str()) {
                map.next_value_seed(List(document))?
            } else {
                let text = map.next_value::<Option<String>>()?;
                text.map(|text| document.charge(text)).transpose()?.map(|text| vec![text])
            };
            document.values.insert(key, value);
        }
        Ok(())
    }
}

/// A key, checked while the parser still knows its line.
struct Key<'a> {
    document: &'a Document,
    prefix: &'a str,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the name of a setting")
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<String, E> {
        let key = format!("{}{name}", self.prefix);
        if !KEYS.contains(&key.as_str()) && !is_section(&key) {
            return Err(E::custom(unknown_key(self.prefix, name)));
        }
        if self.document.values.contains_key(&key) {
            return Err(E::custom(format!("`{name}` is given twice")));
        }
        Ok(key)
    }
}

/// A list of texts. One bare word counts as a list of one.
struct List<'a>(&'a mut Document);

impl<'de> DeserializeSeed<'de> for List<'_> {
    type Value = Option<Vec<String>>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for List<'_> {
    type Value = Option<Vec<String>>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list such as [first, second]")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_str<E: Error>(self, word: &str) -> Result<Self::Value, E> {
        if word.contains(char::is_whitespace) {
            return Err(E::custom("expected a list such as [first, second]"));
        }
        Ok(Some(vec![self.0.charge(word.to_owned())?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element()? {
            items.push(self.0.charge(item)?);
        }
        Ok(Some(items))
    }
}
