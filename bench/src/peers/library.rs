//! LocalDb as a library, with its default settings.

use std::path::Path;

use anyhow::{Context, Result};
use localdb_node::engine::{LocalDb, Options};
use localdb_node::sync::{Keys, Replicator, SyncOptions};
use rusqlite::Connection;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::Embedded;
use crate::figure::LOCALDB;
use crate::workload::{SCHEMA, TABLE};

pub struct Library {
    pub db: LocalDb,
    _folder: TempDir,
}

/// One end of a pair over TLS. It has threads of its own, as it would in a process of its own.
pub struct End {
    pub replicator: Replicator,
    runtime: Option<Runtime>,
}

impl Library {
    /// It captures, folds and cuts as a paired file does, without waiting for a peer to acknowledge.
    pub fn unpaired() -> Result<Self> {
        Self::open(false)
    }

    pub fn paired() -> Result<Self> {
        Self::open(true)
    }

    fn open(paired: bool) -> Result<Self> {
        let folder = TempDir::new()?;
        let db = LocalDb::open(folder.path().join("local.db"), Options { paired, ..Options::default() })?;
        db.execute_batch(SCHEMA)?;
        db.register(TABLE)?;
        Ok(Self { db, _folder: folder })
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
        Ok(self.db.maintain()?)
    }
}

impl Drop for End {
    /// Waits for its threads, so that none of their work falls into the next sample.
    fn drop(&mut self) {
        tokio::task::block_in_place(|| drop(self.runtime.take()));
    }
}
