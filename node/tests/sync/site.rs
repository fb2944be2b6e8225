//! The verbs of these tests.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use localdb_node::engine::rusqlite::Connection;
use localdb_node::engine::rusqlite::config::DbConfig;
use localdb_node::engine::{Clock, Error, LocalDb, Options};
use localdb_node::sync::{Keys, Replicator, SyncOptions, SyncStatus};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::cable::Cable;

pub const KEY: &str = "the key that both nodes of this test share";
pub const OTHER_KEY: &str = "another key, just as long as the first one";
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Node {
    pub db: LocalDb,
    pub sync: Replicator,
    options: SyncOptions,
    clock_offset_seconds: Arc<AtomicI64>,
    folder: TempDir,
}

/// `b` dials `a` through the cable.
pub struct Pair {
    pub a: Node,
    pub b: Node,
    pub cable: Cable,
}

pub fn key(key: &str) -> Keys {
    Keys::new(Some(key), None)
}

/// A node that listens. It is patient, so that a busy machine is not taken for a dead link.
pub fn options(name: &str) -> SyncOptions {
    SyncOptions {
        cluster_id: "site-a".into(),
        node_name: name.into(),
        listen: Some("127.0.0.1:0".parse().unwrap()),
        keys: key(KEY),
        failover_after: Duration::from_secs(10),
        ..SyncOptions::default()
    }
}

pub fn dialling(address: SocketAddr, options: SyncOptions) -> SyncOptions {
    SyncOptions { peer_address: Some(address.to_string().parse().unwrap()), ..options }
}

pub async fn eventually<T: Debug>(what: &str, observe: impl Fn() -> T, holds: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let observed = observe();
        if holds(&observed) {
            return observed;
        }
        assert!(Instant::now() < deadline, "never {what}; last saw {observed:#?}");
        sleep(Duration::from_millis(5)).await;
    }
}

impl Node {
    pub async fn start(options: SyncOptions) -> Self {
        Self::start_in(TempDir::new().unwrap(), options).await
    }

    async fn start_in(folder: TempDir, options: SyncOptions) -> Self {
        let clock_offset_seconds = Arc::new(AtomicI64::new(0));
        let offset = clock_offset_seconds.clone();
        let clock =
            Clock::new(move || Timestamp::now() + SignedDuration::from_secs(offset.load(Ordering::Relaxed)));
        let engine_options = Options { paired: options.is_paired(), clock, ..Options::default() };
        let db = LocalDb::open(folder.path().join("node.db"), engine_options).unwrap();
        db.execute_batch("CREATE TABLE IF NOT EXISTS tags (name TEXT NOT NULL PRIMARY KEY, value)").unwrap();
        db.register("tags").unwrap();
        let sync = Replicator::start(db.clone(), options.clone()).await.unwrap();
        Self { db, sync, options, clock_offset_seconds, folder }
    }

    /// Stops the node, runs `sql` on its file behind the engine's back, and starts it again.
    pub async fn restart_after(self, sql: &str) -> Self {
        self.sync.shutdown().await;
        self.db.close();
        let outsider = Connection::open(self.db.path()).unwrap();
        outsider.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false).unwrap();
        outsider.execute_batch(sql).unwrap();
        drop(outsider);
        Self::start_in(self.folder, self.options).await
    }

    /// Leaves it to the last handle to close the file.
    pub async fn restart_without_closing(self) -> Self {
        self.sync.shutdown().await;
        drop((self.sync, self.db));
        Self::start_in(self.folder, self.options).await
    }

    pub fn address(&self) -> SocketAddr {
        self.sync.listen_address().unwrap()
    }

    pub fn set_clock_ahead(&self, seconds: i64) {
        self.clock_offset_seconds.store(seconds, Ordering::Relaxed);
    }

    pub async fn run(&self, sql: impl Into<String>) {
        let (db, sql) = (self.db.clone(), sql.into());
        tokio::task::spawn_blocking(move || db.execute_batch(&sql)).await.unwrap().unwrap();
    }

    pub async fn put(&self, name: &str) {
        self.run(format!("INSERT OR REPLACE INTO tags (name, value) VALUES ('{name}', 1)")).await;
    }

    pub fn number(&self, sql: &str) -> i64 {
        self.db.read(|connection| Ok::<_, Error>(connection.query_one(sql, (), |row| row.get(0))?)).unwrap()
    }

    pub fn rows(&self) -> i64 {
        self.number("SELECT count(*) FROM tags")
    }

    pub fn concerns(&self) -> Vec<String> {
        self.sync.concerns().into_iter().map(|concern| concern.code).collect()
    }

    pub async fn gets_rows(&self, rows: i64) {
        eventually("got its rows", || (self.rows(), self.sync.status()), |(found, _)| *found == rows).await;
    }

    pub async fn status_becomes(&self, what: &str, holds: impl Fn(&SyncStatus) -> bool) -> SyncStatus {
        eventually(what, || self.sync.status(), holds).await
    }

    pub async fn reports_error(&self, text: &str) {
        self.status_becomes(text, |status| status.last_error.as_ref().is_some_and(|it| it.contains(text)))
            .await;
    }

    pub async fn concerns_become(&self, codes: &[&str]) {
        eventually("had those concerns", || self.concerns(), |found| found == codes).await;
    }
}

impl Pair {
    pub async fn start() -> Self {
        Self::start_with(options("a"), options("b")).await.connected().await
    }

    pub async fn start_with(a: SyncOptions, b: SyncOptions) -> Self {
        let (a, cable) = (Node::start(a).await, Cable::new().await);
        cable.record();
        cable.lead_to(a.address());
        Self { a, b: Node::start(dialling(cable.address, b)).await, cable }
    }

    pub async fn connected(self) -> Self {
        for node in [&self.a, &self.b] {
            node.status_becomes("connected", |status| status.connected).await;
        }
        self
    }

    /// Waits until both nodes have seen the same and know it, then has them compare their rows.
    pub async fn converges(&self) {
        let observe = || (self.a.db.seen() == self.b.db.seen(), self.a.sync.status(), self.b.sync.status());
        let settled =
            |status: &SyncStatus| status.connected && status.backlog == 0 && status.paused.is_none();
        eventually("converged", observe, |(level, a, b)| *level && settled(a) && settled(b)).await;
        let tables = self.a.sync.verify().await.unwrap();
        assert!(!tables.is_empty() && tables.iter().all(|table| table.equal), "{tables:?}");
    }

    pub fn full_rounds(&self) -> u64 {
        self.a.sync.status().counters.full_rounds_sent + self.b.sync.status().counters.full_rounds_sent
    }
}
