//! A running node: its parts, and the one function that starts them.

mod keys;
mod sink;
mod status;
mod summary;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, timeout, timeout_at};

use self::keys::KeyWatch;
pub use self::sink::historian;
pub use self::status::{Health, HealthStatus, Status};
pub use self::summary::Summary;
use crate::alarms::AlarmSink;
use crate::config::Config;
use crate::deployment::Deployments;
use crate::engine::LocalDb;
pub use crate::gate::Role;
use crate::gate::{Gate, Latch};
use crate::recovery::{self, CorruptionWatch};
use crate::sync::{Replicator, SyncOptions};
use crate::task::blocking;
use crate::{database, http};

/// The most that a shutdown takes. Cutting it short loses nothing that was acknowledged.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(3);
/// The part of it in which requests under way may finish.
const REQUEST_GRACE: Duration = Duration::from_millis(500);

/// Stop it with [`Node::shutdown`]. Dropping it only ends its own tasks.
pub struct Node {
    parts: Arc<Parts>,
    server: http::Server,
    tasks: JoinSet<()>,
}

/// What the HTTP routes work with.
pub struct Parts {
    pub config: Config,
    /// `None` on a node without the driver role.
    pub driver: Option<Driver>,
}

/// The parts that need the database.
pub struct Driver {
    pub db: LocalDb,
    pub replicator: Replicator,
    pub deployments: Deployments,
    pub sink: AlarmSink,
    pub gate: Gate,
    keys: KeyWatch,
    corruption: CorruptionWatch,
}

impl Node {
    /// Returns once the node is listening. It has not waited for central or the peer.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let db = if config.node.is_driver() {
            let config = config.clone();
            let open = move || {
                recovery::finish_interrupted(&config.local_db.path)?;
                database::open_at(&config, &config.local_db.path)
            };
            Some(spawn_blocking(open).await??)
        } else {
            None
        };
        let started = Self::start_on(db.clone(), config).await;
        if let (Err(_), Some(db)) = (&started, db) {
            close(db, SHUTDOWN_LIMIT).await;
        }
        started
    }

    async fn start_on(db: Option<LocalDb>, config: Config) -> anyhow::Result<Self> {
        let token = config.token_or_generate()?;
        let listen = config.http.listen;
        let listener = TcpListener::bind(listen)
            .await
            .with_context(|| format!("cannot listen on {listen} (http.listen)"))?;
        let mut tasks = JoinSet::new();
        let driver = match db {
            Some(db) => Some(Driver::start(db, &config, &mut tasks).await?),
            None => None,
        };
        let parts = Arc::new(Parts { config, driver });
        if let Some(driver) = parts.driver.as_ref().filter(|_| parts.config.local_db.is_paired()) {
            tasks.spawn(summary::announce_forever(
                parts.clone(),
                driver.replicator.clone(),
                driver.gate.clone(),
            ));
        }
        let server =
            http::Server::start(listener, http::routes(parts.clone(), &token), http::Limits::default())?;
        let node = &parts.config.node;
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(node = node.name, cluster_id = node.cluster_id, http = %server.address(), version, "started");
        Ok(Self { parts, server, tasks })
    }

    pub fn http_address(&self) -> SocketAddr {
        self.server.address()
    }

    pub fn parts(&self) -> &Parts {
        &self.parts
    }

    pub fn status(&self) -> Status {
        self.parts.status()
    }

    /// Reads the sync keys again now, as the node also does every few seconds.
    pub fn reload_keys(&self) {
        if let Some(driver) = &self.parts.driver {
            driver.keys.reload();
        }
    }

    /// Waits until a part of the node has died. Stop the node then: its heartbeats would keep the Primary role.
    pub async fn failure(&mut self) -> anyhow::Error {
        let sync_stopped = async {
            match &self.parts.driver {
                Some(driver) => driver.replicator.stopped().await,
                None => std::future::pending().await,
            }
        };
        let panicked = async {
            loop {
                match self.tasks.join_next().await {
                    Some(Ok(())) => {}
                    Some(Err(error)) => return error,
                    None => std::future::pending().await,
                }
            }
        };
        let cause = tokio::select! {
            error = panicked => anyhow!(error),
            () = sync_stopped => anyhow!("a task of sync panicked"),
            () = self.server.stopped() => anyhow!("the HTTP listener panicked"),
        };
        cause.context("a part of the node died, so it stops")
    }

    /// Lets requests under way finish, stops every part and frees the database, within 3 s whatever hangs.
    pub async fn shutdown(mut self) {
        let deadline = Instant::now() + SHUTDOWN_LIMIT;
        self.server.shutdown(REQUEST_GRACE).await;
        let driver = self.parts.driver.as_ref();
        let stop_parts = async {
            if let Some(driver) = driver {
                driver.sink.shutdown().await;
                driver.gate.shutdown();
            }
            self.tasks.shutdown().await;
            // Last, so that the final acknowledgements reach the peer, which would send those alarms again.
            if let Some(driver) = driver {
                driver.replicator.shutdown().await;
            }
        };
        let _ = timeout_at(deadline, stop_parts).await;
        if let Some(driver) = driver {
            close(driver.db.clone(), deadline.saturating_duration_since(Instant::now())).await;
        }
        tracing::info!("stopped");
    }
}

impl Driver {
    async fn start(db: LocalDb, config: &Config, tasks: &mut JoinSet<()>) -> anyhow::Result<Self> {
        for problem in config.local_db.keys.unreadable.iter().filter(|_| config.local_db.is_paired()) {
            tracing::warn!("{problem}");
        }
        let latch = Latch::new(config.local_db.is_paired(), Role::Unknown);
        let sink = blocking({
            let (db, config, latch) = (db.clone(), config.clone(), latch.clone());
            move || sink::open(db, &config, latch)
        })
        .await;
        let replicator = Replicator::start(db.clone(), sync_options(config)).await?;
        let (corruption, checking) = CorruptionWatch::new(db.clone());
        tasks.spawn(checking);
        let fitness = sink::fitness(config, db.clone(), sink.clone(), corruption.clone());
        let gate = Gate::start(sink::gate_options(config), fitness, latch, replicator.clone(), tasks);
        tasks.spawn(sink.clone().run());
        let (keys, watching) = KeyWatch::new(config, replicator.clone());
        if config.local_db.is_paired() {
            tasks.spawn(watching);
            tasks.spawn(sink::release_once_caught_up(sink.clone(), replicator.clone()));
        }
        let (deployments, keeping) =
            Deployments::new(db.clone(), config.node.cluster_id.clone(), config.central.clone());
        tasks.spawn(keeping);
        Ok(Self { db, replicator, deployments, sink, gate, keys, corruption })
    }
}

async fn close(db: LocalDb, patience: Duration) {
    if timeout(patience, spawn_blocking(move || db.close())).await.is_err() {
        tracing::warn!("not waiting for a long transaction; the next start rolls it back");
    }
}

pub fn sync_options(config: &Config) -> SyncOptions {
    SyncOptions {
        cluster_id: config.node.cluster_id.clone(),
        node_name: config.node.name.clone(),
        listen: config.local_db.sync_listen(),
        peer_address: config.local_db.peer_address.clone(),
        keys: config.local_db.keys.keys(),
        transport: config.local_db.transport,
        max_batch_size: config.local_db.max_batch_size,
        failover_after: config.redundancy.failover_after,
    }
}
