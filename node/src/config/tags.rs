//! Refuses YAML tags, which the parser drops from text: `token: !secret name` would make the token `name`.

use std::fmt;

use serde::de::{Deserialize, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, Visitor};

/// Any YAML with no tag of its own in it.
pub struct Untagged;

impl<'de> Deserialize<'de> for Untagged {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E: Error>(self $(, _: $scalar)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Untagged {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value")
    }

    accept!(visit_none(), visit_unit(), visit_bool(bool), visit_str(&str), visit_f64(f64));
    accept!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        while entries.next_entry::<String, Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_enum<A: EnumAccess<'de>>(self, _tagged: A) -> Result<Self, A::Error> {
        Err(A::Error::custom(
            "text that starts with `!` needs quotes, and a secret is written ${secret:NAME},",
        ))
    }
}
