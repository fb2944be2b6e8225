//! Reads a [`Replica`] from a copy of a node's file, by the file's documented tables alone.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use localdb_rig::{Backup, Node, Result, Service};
use prost::bytes::Buf;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};
use sha2::{Digest, Sha256};

use super::replica::{BufferedAlarm, Replica, Version};

impl Replica {
    pub async fn of(node: &Node) -> Result<Self> {
        Self::in_backup(node.service(), node.backup().await?)
    }

    pub fn in_backup(node: Service, backup: Backup) -> Result<Self> {
        let replica = backup.sample().and_then(|sample| read(node, &sample.open()?));
        Ok(replica.with_context(|| format!("cannot read the file of {node}"))?)
    }
}

fn read(node: Service, file: &Connection) -> anyhow::Result<Replica> {
    let tables: Vec<String> = select(file, "SELECT name FROM localdb_tables", |row| Ok(row.get(0)?))?;
    let digests = |table: String| {
        let rows: BTreeSet<_> =
            select(file, &format!("SELECT * FROM \"{}\"", table.replace('"', "\"\"")), digest)?;
        anyhow::Ok((table, rows))
    };
    Ok(Replica {
        node,
        rows: tables.into_iter().map(digests).collect::<anyhow::Result<_>>()?,
        versions: select(
            file,
            "SELECT table_name, key, hlc, printf('%016x', epoch), deleted FROM localdb_versions",
            |row| {
                let key = decode_key(row.get_ref(1)?.as_blob()?)?;
                Ok(Version {
                    table: row.get(0)?,
                    key,
                    hlc: row.get(2)?,
                    origin: row.get(3)?,
                    deleted: row.get(4)?,
                })
            },
        )?,
        artifacts: artifacts(file)?,
        pointers: select(file, "SELECT generation, artifact_sha256 FROM deployment_pointer", |row| {
            Ok((row.get(0)?, row.get(1)?))
        })?,
        alarms: select(file, "SELECT payload_json, dead_lettered, last_error FROM alarm_sf_events", |row| {
            // A legacy file can bring in a payload that is not UTF-8.
            let payload = String::from_utf8_lossy(row.get_ref(0)?.as_bytes()?).into_owned();
            Ok(BufferedAlarm { payload, dead: row.get(1)?, last_error: row.get(2)? })
        })?,
    })
}

fn select<T, All: FromIterator<T>>(
    file: &Connection,
    query: &str,
    read_row: impl FnMut(&Row) -> anyhow::Result<T>,
) -> anyhow::Result<All> {
    file.prepare(query)?.query_and_then([], read_row)?.collect()
}

fn artifacts(file: &Connection) -> anyhow::Result<BTreeMap<i64, String>> {
    let mut hashes = BTreeMap::<i64, Sha256>::new();
    let chunks = "SELECT generation, chunk_base64 FROM deployment_artifacts ORDER BY cluster_id, generation, chunk_index";
    select::<(), ()>(file, chunks, |row| {
        let text = row.get_ref(1)?.as_bytes()?;
        // A chunk that does not decode is damage for a judge to find, so it spoils the hash.
        hashes
            .entry(row.get(0)?)
            .or_default()
            .update(BASE64_STANDARD.decode(text).unwrap_or_else(|_| text.to_vec()));
        Ok(())
    })?;
    Ok(hashes.into_iter().map(|(generation, hash)| (generation, hex::encode(hash.finalize()))).collect())
}

fn digest(row: &Row) -> anyhow::Result<String> {
    let mut hash = Sha256::new();
    let mut add = |tag: u8, bytes: &[u8]| {
        hash.update([tag]);
        hash.update(bytes.len().to_be_bytes());
        hash.update(bytes);
    };
    for column in 0..row.as_ref().column_count() {
        match row.get_ref(column)? {
            ValueRef::Null => add(0, &[]),
            ValueRef::Integer(integer) => add(1, &integer.to_be_bytes()),
            ValueRef::Real(real) => add(2, &real.to_be_bytes()),
            ValueRef::Text(text) => add(3, text),
            ValueRef::Blob(blob) => add(4, blob),
        }
    }
    Ok(hex::encode(&hash.finalize()[..16]))
}

/// A key is its values one after another, each behind a tag byte.
fn decode_key(mut key: &[u8]) -> anyhow::Result<Vec<String>> {
    let mut values = Vec::new();
    while let Ok(tag) = key.try_get_u8() {
        values.push(match tag {
            1 => (key.try_get_i64()? ^ i64::MIN).to_string(),
            2 => format!("{:016x}", key.try_get_u64()?),
            3 | 4 => {
                let length = prost::decode_length_delimiter(&mut key)?;
                let bytes = key.split_off(..length).context("a key ends early")?;
                if tag == 3 { String::from_utf8_lossy(bytes).into_owned() } else { hex::encode(bytes) }
            }
            _ => bail!("a key has the unknown tag {tag}"),
        });
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reads_as_its_values() {
        let key = [&[3, 6][..], b"site-a", &[1, 0x80, 0, 0, 0, 0, 0, 1, 2]].concat();
        assert_eq!(decode_key(&key).unwrap(), ["site-a", "258"]);
        assert!(decode_key(&key[..5]).is_err());
    }

    #[test]
    fn a_digest_tells_types_and_column_boundaries_apart() {
        let file = Connection::open_in_memory().unwrap();
        let rows = "VALUES ('ab', 'c'), ('a', 'bc'), (x'6162', 'c'), (1, ''), (1.0, ''), (1, NULL)";
        assert_eq!(select::<_, BTreeSet<_>>(&file, rows, digest).unwrap().len(), 6);
    }
}
