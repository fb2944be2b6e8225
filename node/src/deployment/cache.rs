//! The two replicated tables that hold cached deployments. Every call blocks.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use rusqlite::{Connection, Row, params};
use sha2::{Digest, Sha256};

use super::Deployment;
use super::artifact::{Artifact, CHUNK_BYTES, MAX_ARTIFACT_BYTES, Spool};
use crate::engine::{self, LocalDb};

/// The tables that the cache needs registered.
pub const TABLES: [&str; 2] = ["deployment_artifacts", "deployment_pointer"];

pub const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS deployment_artifacts (
        cluster_id    TEXT    NOT NULL,
        generation    INTEGER NOT NULL,
        chunk_index   INTEGER NOT NULL,
        deployment_id TEXT    NOT NULL,
        revision_hash TEXT    NOT NULL,
        chunk_count   INTEGER NOT NULL,
        chunk_base64  TEXT    NOT NULL,
        cached_at_utc TEXT    NOT NULL,
        PRIMARY KEY (cluster_id, generation, chunk_index)
    );
    CREATE TABLE IF NOT EXISTS deployment_pointer (
        cluster_id      TEXT    NOT NULL,
        generation      INTEGER NOT NULL,
        deployment_id   TEXT    NOT NULL,
        revision_hash   TEXT    NOT NULL,
        artifact_sha256 TEXT    NOT NULL,
        applied_at_utc  TEXT    NOT NULL,
        PRIMARY KEY (cluster_id, generation)
    );";

#[derive(Debug, thiserror::Error)]
pub enum CacheError {
    /// Reading it again will not help; another generation may.
    #[error("cached generation {generation} is damaged: {reason}")]
    Damaged { generation: i64, reason: String },
    #[error(transparent)]
    Database(#[from] engine::Error),
    #[error("cannot use the artifact's temporary file: {0}")]
    Spool(#[from] io::Error),
}

impl From<rusqlite::Error> for CacheError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.into())
    }
}

/// The row that vouches for a generation's chunks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub deployment: Deployment,
    pub sha256: String,
    /// Changes whenever either node stores the generation again.
    pub applied_at_utc: String,
}

/// One cluster's cached deployments.
#[derive(Clone)]
pub struct Cache {
    db: LocalDb,
    cluster_id: String,
}

impl Cache {
    pub fn new(db: LocalDb, cluster_id: &str) -> Self {
        Self { db, cluster_id: cluster_id.into() }
    }

    /// Newest first.
    pub fn pointers(&self) -> Result<Vec<Pointer>, CacheError> {
        self.db.read(|connection| self.pointers_in(connection))
    }

    /// The generation's artifact, if its chunk count and SHA-256 verify.
    pub fn load(&self, pointer: &Pointer) -> Result<Artifact, CacheError> {
        let generation = pointer.deployment.generation;
        let artifact = self.db.read(|connection| {
            let chunks: u32 = connection
                .prepare_cached(
                    "SELECT count(*) FROM deployment_artifacts WHERE cluster_id = ?1 AND generation = ?2",
                )?
                .query_row(params![self.cluster_id, generation], |row| row.get(0))?;
            let at_most = (u64::from(chunks) * CHUNK_BYTES as u64).min(MAX_ARTIFACT_BYTES);
            let spool = Spool::new(self.db.path().parent().unwrap_or(self.db.path()), at_most)?;
            spool.fill_from(|take| self.decode(connection, generation, take))
        })?;
        matches_pointer(pointer, artifact.sha256()).map(|()| artifact)
    }

    /// Whether [`Cache::load`] would succeed, without keeping the bytes.
    pub fn is_intact(&self, pointer: &Pointer) -> Result<bool, CacheError> {
        let mut hash = Sha256::new();
        let decoded = self.db.read(|connection| {
            self.decode(connection, pointer.deployment.generation, |chunk| {
                hash.update(chunk);
                Ok(())
            })
        });
        match decoded.and_then(|()| matches_pointer(pointer, &hex::encode(hash.finalize()))) {
            Err(CacheError::Damaged { .. }) => Ok(false),
            verified => verified.map(|()| true),
        }
    }

    /// Stores the chunks and the pointer, and prunes, in one transaction.
    ///
    /// A generation that is already intact is left alone, because writing it again would send it to the peer again.
    pub fn store(&self, deployment: &Deployment, artifact: &Artifact) -> Result<(), CacheError> {
        let is_this =
            |pointer: &Pointer| pointer.deployment == *deployment && pointer.sha256 == artifact.sha256();
        if let Some(pointer) = self.pointers()?.into_iter().find(is_this)
            && self.is_intact(&pointer)?
        {
            return Ok(());
        }
        let Deployment { generation, deployment_id, revision_hash } = deployment;
        let (cluster_id, now) = (&self.cluster_id, Timestamp::now().to_string());
        let count = artifact.chunk_count() as i64;
        self.db.write(|transaction| {
            self.delete(transaction, "=", *generation)?;
            let mut insert = transaction.prepare_cached(
                "INSERT INTO deployment_artifacts (cluster_id, generation, chunk_index, deployment_id,
                     revision_hash, chunk_count, chunk_base64, cached_at_utc)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
            )?;
            for (index, chunk) in (0..count).zip(artifact.chunks()) {
                let text = STANDARD.encode(chunk?);
                insert.execute(params![
                    cluster_id,
                    generation,
                    index,
                    deployment_id,
                    revision_hash,
                    count,
                    text,
                    now
                ])?;
            }
            transaction.execute(
                "INSERT INTO deployment_pointer (cluster_id, generation, deployment_id, revision_hash,
                     artifact_sha256, applied_at_utc)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
                params![cluster_id, generation, deployment_id, revision_hash, artifact.sha256(), now],
            )?;
            self.prune_in(transaction, *generation)
        })
    }

    /// Keeps `current` and the one generation before it. Higher ones are not this call's to judge.
    pub fn prune(&self, current: i64) -> Result<(), CacheError> {
        if self.pointers()?.iter().filter(|pointer| pointer.deployment.generation < current).count() < 2 {
            return Ok(());
        }
        self.db.write(|transaction| self.prune_in(transaction, current))
    }

    pub fn remove(&self, generation: i64) -> Result<(), CacheError> {
        self.db.write(|transaction| self.delete(transaction, "=", generation))
    }

    fn prune_in(&self, transaction: &Connection, current: i64) -> Result<(), CacheError> {
        let mut generations =
            self.pointers_in(transaction)?.into_iter().map(|kept| kept.deployment.generation);
        let oldest_kept = generations.find(|generation| *generation < current).unwrap_or(current);
        self.delete(transaction, "<", oldest_kept)
    }

    fn delete(
        &self,
        transaction: &Connection,
        comparison: &'static str,
        generation: i64,
    ) -> Result<(), CacheError> {
        for table in TABLES {
            let delete = format!("DELETE FROM {table} WHERE cluster_id = ?1 AND generation {comparison} ?2");
            transaction.execute(&delete, params![self.cluster_id, generation])?;
        }
        Ok(())
    }

    fn pointers_in(&self, connection: &Connection) -> Result<Vec<Pointer>, CacheError> {
        let mut select = connection.prepare_cached(
            "SELECT generation, deployment_id, revision_hash, artifact_sha256, applied_at_utc
             FROM deployment_pointer WHERE cluster_id = ?1 AND typeof(generation) = 'integer'
             ORDER BY generation DESC",
        )?;
        let pointers = select.query_map([&self.cluster_id], |row| {
            let text = |column| bytes(row, column).map(|bytes| String::from_utf8_lossy(bytes).into_owned());
            let deployment =
                Deployment { generation: row.get(0)?, deployment_id: text(1)?, revision_hash: text(2)? };
            Ok(Pointer { deployment, sha256: text(3)?, applied_at_utc: text(4)? })
        })?;
        Ok(pointers.collect::<Result<_, _>>()?)
    }

    /// Passes each chunk to `take` in order, and checks that none is missing or surplus.
    fn decode(
        &self,
        connection: &Connection,
        generation: i64,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), CacheError> {
        let damaged = |reason| CacheError::Damaged { generation, reason };
        let mut select = connection.prepare_cached(
            "SELECT chunk_index, chunk_count, chunk_base64 FROM deployment_artifacts
             WHERE cluster_id = ?1 AND generation = ?2 ORDER BY chunk_index",
        )?;
        let mut rows = select.query(params![self.cluster_id, generation])?;
        let mut chunk = vec![0; CHUNK_BYTES];
        let (mut found, mut expected) = (0, None);
        while let Some(row) = rows.next()? {
            if row.get::<_, i64>(0).ok() != Some(found) {
                return Err(damaged(format!("chunk {found} is missing")));
            }
            let count = row.get::<_, i64>(1).unwrap_or_default();
            if *expected.get_or_insert(count) != count {
                return Err(damaged(format!("chunk {found} gives another chunk count")));
            }
            let length = STANDARD
                .decode_slice(bytes(row, 2)?, &mut chunk)
                .map_err(|_| damaged(format!("chunk {found} does not decode")))?;
            take(&chunk[..length])?;
            found += 1;
        }
        match expected {
            Some(expected) if expected == found => Ok(()),
            Some(expected) => Err(damaged(format!("it has {found} of {expected} chunks"))),
            None => Err(damaged("it has no chunks".into())),
        }
    }
}

/// A column's bytes. A value of the wrong type reads as empty and so fails verification, not the whole query.
fn bytes<'row>(row: &'row Row, column: usize) -> rusqlite::Result<&'row [u8]> {
    Ok(row.get_ref(column)?.as_bytes().unwrap_or_default())
}

fn matches_pointer(pointer: &Pointer, sha256: &str) -> Result<(), CacheError> {
    if pointer.sha256 != sha256 {
        let generation = pointer.deployment.generation;
        return Err(CacheError::Damaged { generation, reason: "its SHA-256 does not match".into() });
    }
    Ok(())
}
