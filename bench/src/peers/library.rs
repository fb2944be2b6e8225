//! LocalDb as a library, with its default settings.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use localdb_node::engine::{Epoch, LocalDb, Options, Request};
use localdb_node::sync::{Keys, Replicator, SyncOptions};
use rusqlite::Connection;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::Embedded;
use crate::figure::LOCALDB;
use crate::workload::{SCHEMA, TABLE};

pub struct Library {
    pub db: LocalDb,
    has_instant_peer: bool,
    _folder: TempDir,
}

/// One end of a pair over TLS. It has threads of its own, as it would in a process of its own.
pub struct End {
    pub replicator: Replicator,
    runtime: Option<Runtime>,
}

impl Library {
    pub fn paired() -> Result<Self> {
        Self::open(false)
    }

    /// Its deferred work includes cutting the oplog, as it would once the peer had caught up.
    pub fn with_instant_peer() -> Result<Self> {
        Self::open(true)
    }

    fn open(has_instant_peer: bool) -> Result<Self> {
        let folder = TempDir::new()?;
        let db =
            LocalDb::open(folder.path().join("local.db"), Options { paired: true, ..Options::default() })?;
        db.execute_batch(SCHEMA)?;
        db.register(TABLE)?;
        Ok(Self { db, has_instant_peer, _folder: folder })
    }

    pub async fn listen(&self, key: &str) -> Result<End> {
        self.replicate(key, SyncOptions { listen: Some("127.0.0.1:0".parse()?), ..SyncOptions::default() })
            .await
    }

    pub async fn dial(&self, peer: &End, key: &str) -> Result<End> {
        let address = peer.replicator.listen_address().context("the peer does not listen")?;
        let peer_address = Some(address.to_string().parse()?);
        self.replicate(key, SyncOptions { peer_address, ..SyncOptions::default() }).await
    }

    async fn replicate(&self, key: &str, options: SyncOptions) -> Result<End> {
        let (node_name, keys) = (self.db.epoch().to_string(), Keys::new(Some(key), None));
        let options = SyncOptions { cluster_id: "bench".into(), node_name, keys, ..options };
        let runtime = Runtime::new()?;
        let replicator = runtime.spawn(Replicator::start(self.db.clone(), options)).await??;
        Ok(End { replicator, runtime: Some(runtime) })
    }
}

impl Embedded for Library {
    fn name(&self) -> &'static str {
        LOCALDB
    }

    fn path(&self) -> &Path {
        self.db.path()
    }

    fn transact(&self, work: &dyn Fn(&Connection) -> Result<()>) -> Result<()> {
        self.db.write(work)
    }

    fn read(&self, work: &dyn Fn(&Connection) -> Result<()>) -> Result<()> {
        self.db.read(work)
    }

    fn finish_deferred_work(&self) -> Result<()> {
        if self.has_instant_peer {
            self.db.link(Epoch(0)).hear(&Request { seen: self.db.seen(), witness: None })?;
        }
        self.db.maintain()?;
        ensure!(!self.has_instant_peer || self.db.stats().oplog_entries == 0, "the oplog was not cut");
        Ok(())
    }
}

impl Drop for End {
    /// Waits for its threads, so that none of their work falls into the next sample.
    fn drop(&mut self) {
        tokio::task::block_in_place(|| drop(self.runtime.take()));
    }
}
