//! The shape of the replicated tables, as far as the two nodes must agree on it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The registered tables, sorted by name. Names are in lower case, since SQLite ignores their case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schema {
    pub tables: Vec<TableSchema>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSchema {
    pub name: String,
    /// The primary key's columns, in its order.
    pub key: Vec<String>,
    /// Sorted by name, which is the order of a row's values on the wire. Generated columns are left out.
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub affinity: Affinity,
}

/// How SQLite converts what is stored in a column. It must agree, or a value would change type on arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Affinity {
    /// Also a column declared INTEGER, which stores the same.
    Numeric = 1,
    Real = 2,
    Text = 3,
    Blob = 4,
}

pub type SchemaDigest = [u8; 32];

impl Affinity {
    /// SQLite's rules, in SQLite's order.
    pub(crate) fn of(declared_type: &str, strict: bool) -> Self {
        let declared = declared_type.to_ascii_uppercase();
        let mentions = |words: &[&str]| words.iter().any(|word| declared.contains(word));
        if mentions(&["INT"]) {
            Self::Numeric
        } else if mentions(&["CHAR", "CLOB", "TEXT"]) {
            Self::Text
        } else if mentions(&["BLOB"]) || declared.is_empty() || (strict && declared == "ANY") {
            Self::Blob
        } else if mentions(&["REAL", "FLOA", "DOUB"]) {
            Self::Real
        } else {
            Self::Numeric
        }
    }
}

impl Schema {
    pub fn digest(&self) -> SchemaDigest {
        let mut hasher = Sha256::new();
        let mut add = |kind: u8, name: &str| {
            hasher.update([kind]);
            hasher.update((name.len() as u64).to_be_bytes());
            hasher.update(name);
        };
        for table in &self.tables {
            add(b'T', &table.name);
            table.key.iter().for_each(|name| add(b'K', name));
            table.columns.iter().for_each(|column| add(column.affinity as u8, &column.name));
        }
        hasher.finalize().into()
    }

    /// How the peer's schema differs from this one, a sentence for each difference.
    pub fn differences(&self, peer: &Self) -> Vec<String> {
        let mut found = Vec::new();
        for (name, here, there) in pair_up(&self.tables, &peer.tables, |table| &table.name) {
            match (here, there) {
                (Some(here), Some(there)) => here.add_differences(there, &mut found),
                _ => found.push(format!("table {name:?} is registered {}", only_on(here.is_some()))),
            }
        }
        found
    }
}

impl TableSchema {
    fn add_differences(&self, peer: &Self, found: &mut Vec<String>) {
        let table = &self.name;
        if self.key != peer.key {
            found.push(format!(
                "table {table:?} has the key {:?} here and {:?} on the peer",
                self.key, peer.key
            ));
        }
        for (name, here, there) in pair_up(&self.columns, &peer.columns, |column| &column.name) {
            let difference = match (here, there) {
                (Some(here), Some(there)) if here == there => continue,
                (Some(here), Some(there)) => {
                    format!("is {:?} here and {:?} on the peer", here.affinity, there.affinity)
                }
                _ => format!("exists {}", only_on(here.is_some())),
            };
            found.push(format!("column {name:?} of table {table:?} {difference}"));
        }
    }
}

fn pair_up<'a, T>(
    here: &'a [T],
    there: &'a [T],
    name_of: fn(&T) -> &String,
) -> impl Iterator<Item = (&'a String, Option<&'a T>, Option<&'a T>)> {
    let names: BTreeSet<_> = here.iter().chain(there).map(name_of).collect();
    names.into_iter().map(move |name| {
        let find = |items: &'a [T]| items.iter().find(|item| name_of(item) == name);
        (name, find(here), find(there))
    })
}

fn only_on(this_node: bool) -> &'static str {
    if this_node { "only on this node" } else { "only on the peer" }
}
