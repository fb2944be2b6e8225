//! A running node: the one function that starts its parts and their HTTP server, and how they stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, timeout, timeout_at};

use crate::config::Config;
use crate::engine::LocalDb;
use crate::node::{Parts, Status};
use crate::{database, http, recovery};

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
        let parts = Parts::start(db, config, &mut tasks).await?;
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
            driver.reload_keys();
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

async fn close(db: LocalDb, patience: Duration) {
    if timeout(patience, spawn_blocking(move || db.close())).await.is_err() {
        tracing::warn!("not waiting for a long transaction; the next start rolls it back");
    }
}
