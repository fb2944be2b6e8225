//! An operator's YAML as dotted keys, each with the text that was typed.
//!
//! The node alone decides whether a file is valid. This reader only has to agree with it on the valid ones.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::keys::{self, APPLY_COMMAND, ROLES};

/// As many as the node allows: the YAML scanner takes quadratic time over them.
const MAX_BRACKETS: usize = 1000;
const MAX_ROLES: usize = 16;

#[derive(Clone, Default)]
pub struct Document {
    /// Roles are joined by spaces. The apply command is only noted as being there.
    pub values: BTreeMap<String, String>,
    /// Their values are never read, since they could be anything.
    pub unknown_keys: BTreeSet<String>,
}

impl Document {
    /// There is no error to give, since the parser's might quote a secret.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}');
        if text.matches(['[', '{']).count() > MAX_BRACKETS {
            return None;
        }
        let mut document = Self::default();
        Section { document: &mut document, prefix: String::new() }
            .deserialize(serde_yaml::Deserializer::from_str(text))
            .ok()?;
        Some(document)
    }
}

struct Section<'a> {
    document: &'a mut Document,
    prefix: String,
}

impl<'de> DeserializeSeed<'de> for Section<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Section<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("settings")
    }

    fn visit_none<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { document, prefix } = self;
        let mut seen = BTreeSet::new();
        while let Some(name) = map.next_key::<String>()? {
            let key = format!("{prefix}{name}");
            if !seen.insert(name) {
                return Err(serde::de::Error::custom("a repeated key"));
            }
            let text = match key.as_str() {
                ROLES => map.next_value_seed(Words)?,
                APPLY_COMMAND => map.next_value::<Option<IgnoredAny>>()?.map(|_| "given".to_owned()),
                known if keys::is_known(known) => map.next_value()?,
                section if keys::is_section(section) => {
                    map.next_value_seed(Section { document, prefix: format!("{key}.") })?;
                    None
                }
                _ => {
                    map.next_value::<IgnoredAny>()?;
                    document.unknown_keys.insert(key);
                    continue;
                }
            };
            // To the node, blank text is no setting. An empty list of roles is one, and it refuses that.
            let text =
                text.map(|text| text.trim().to_owned()).filter(|text| key == ROLES || !text.is_empty());
            document.values.extend(text.map(|text| (key, text)));
        }
        Ok(())
    }
}

/// One word, or a list of them.
struct Words;

impl<'de> DeserializeSeed<'de> for Words {
    type Value = Option<String>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Words {
    type Value = Option<String>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("words")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_str<E>(self, word: &str) -> Result<Self::Value, E> {
        Ok(Some(word.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let words = std::iter::from_fn(|| list.next_element::<String>().transpose()).take(MAX_ROLES);
        Ok(Some(words.collect::<Result<Vec<_>, _>>()?.join(" ")))
    }
}
