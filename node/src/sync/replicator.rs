//! The handle that a program keeps.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

use super::context::Context;
use super::keys::Keys;
use super::options::SyncOptions;
use super::session::audit::{self, TableComparison, VerifyError};
use super::status::{PeerView, Reception, SyncStatus};
use super::{handshake, upkeep};
use crate::concern::Concern;
use crate::engine::LocalDb;

/// How long a shutdown waits for the last writes to reach a connected peer.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// Keeps a database in sync with its peer, and does its upkeep. Dropping the last clone stops it.
///
/// ```
/// use localdb_node::engine::{LocalDb, Options};
/// use localdb_node::sync::{Keys, Replicator, SyncOptions, generate_key};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// let db = LocalDb::open(folder.path().join("plant.db"), Options { paired: true, ..Options::default() })?;
/// let options = SyncOptions {
///     cluster_id: "site-a".into(),
///     node_name: "site-a-1".into(),
///     listen: Some("127.0.0.1:0".parse()?),
///     keys: Keys::new(Some(&generate_key()), None),
///     ..SyncOptions::default()
/// };
/// let replicator = Replicator::start(db, options).await?;
/// assert!(!replicator.status().connected);
/// replicator.shutdown().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Replicator {
    context: Arc<Context>,
    _stop_on_drop: Arc<DropGuard>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen for sync on {address}: {cause}; free that port or change sync_listen_port")]
    Listen { address: SocketAddr, cause: io::Error },

    #[error("sync has a peer, but the database was opened unpaired; open it with `paired: true`")]
    Unpaired,
}

impl Replicator {
    /// Listens and dials as the options say. With neither, it only does the database's upkeep.
    pub async fn start(db: LocalDb, options: SyncOptions) -> Result<Self, StartError> {
        if options.is_paired() && !db.options().paired {
            return Err(StartError::Unpaired);
        }
        let listener = match options.listen {
            Some(address) => Some(
                TcpListener::bind(address).await.map_err(|cause| StartError::Listen { address, cause })?,
            ),
            None => None,
        };
        let listen_address = listener.as_ref().and_then(|listener| listener.local_addr().ok());
        // Until the peer's clock has been seen, this one may be the wrong one.
        db.set_expiry_paused(options.is_paired());
        let context = Context::new(db, options, listen_address);
        if let Some(problem) = context.status().last_error {
            tracing::warn!("sync: {problem}");
        }
        context.spawn(upkeep::run(context.clone()));
        if let Some(listener) = listener {
            context.spawn(handshake::answer_calls(context.clone(), listener));
        }
        if let Some(address) = context.options.peer_address.clone() {
            context.spawn(handshake::keep_dialling(context.clone(), address));
        }
        Ok(Self { _stop_on_drop: Arc::new(context.stop.clone().drop_guard()), context })
    }

    pub fn status(&self) -> SyncStatus {
        self.context.status()
    }

    /// Why sync is not healthy, if it is not.
    pub fn concerns(&self) -> Vec<Concern> {
        self.context.concerns()
    }

    pub fn reception(&self) -> Reception {
        let bytes = self.context.counters.lock().bytes_received;
        let condition = self.context.condition.borrow();
        Reception {
            bytes,
            is_applying_full_round: condition.applying_full_round,
            is_failing: condition.call.apply_failure.is_some(),
        }
    }

    /// Waits for a shutdown, or for a panic in one of the tasks, which stops them all.
    pub async fn stopped(&self) {
        self.context.stop.cancelled().await;
    }

    pub fn listen_address(&self) -> Option<SocketAddr> {
        self.context.listen_address
    }

    pub fn peer(&self) -> watch::Receiver<PeerView> {
        self.context.peer.subscribe()
    }

    /// Tells the peer this node's latest word on a topic: now, and again on each connection. Keep it small.
    pub fn announce(&self, topic: &str, payload: Bytes) {
        let replace = |all: &mut std::collections::BTreeMap<_, _>| {
            all.insert(topic.to_owned(), payload.clone()).as_ref() != Some(&payload)
        };
        self.context.announcements.send_if_modified(replace);
    }

    /// Changes the keys. If that withdraws one, the connection is made anew.
    pub fn set_keys(&self, keys: Keys) {
        if self.context.keys.send_if_modified(|current| std::mem::replace(current, keys.clone()) != keys) {
            tracing::info!("sync: the keys have changed");
        }
    }

    /// Compares the two copies, table by table, at a moment when both have seen the same.
    pub async fn verify(&self) -> Result<Vec<TableComparison>, VerifyError> {
        audit::verify(&self.context).await
    }

    /// Gives the last writes a moment to reach the peer, then closes the connection and the port, and
    /// waits for any round that is being read or applied.
    pub async fn shutdown(&self) {
        let session = self.context.session.lock().clone();
        if let Some(session) = session {
            tokio::time::timeout(FLUSH_LIMIT, session.flushed()).await.ok();
        }
        self.context.stop.cancel();
        self.context.tasks.close();
        self.context.tasks.wait().await;
    }
}

impl std::fmt::Debug for Replicator {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Replicator").field(&self.context.options).finish()
    }
}
