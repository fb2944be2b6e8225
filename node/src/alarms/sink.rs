//! The handle to a sink, and its life cycle.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::disk::Disk;
use super::drain::Drain;
use super::error::{Result, SinkError};
use super::expiry::Sightings;
use super::insert::Lineage;
use super::pool::Pool;
use super::{SinkOptions, time};
use crate::engine::LocalDb;
use crate::gate::Latch;
use crate::historian::Historian;

/// How long shutdown waits for a batch in flight, which would otherwise be sent again.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// Clones share one sink.
#[derive(Clone)]
pub struct AlarmSink {
    pub(super) shared: Arc<Shared>,
}

pub(super) struct Shared {
    db: LocalDb,
    pub options: SinkOptions,
    pub latch: Latch,
    /// `None`: the sink is disabled. It still holds what the peer replicates.
    pub historian: Option<Arc<dyn Historian>>,
    pub disk: Disk,
    pub pool: Pool,
    pub lineage: Mutex<Lineage>,
    pub activity: Mutex<Activity>,
    pub sightings: Sightings,
    /// Held for the whole of a batch, so only one is ever in flight.
    pub drain: tokio::sync::Mutex<Drain>,
    /// Counts the local writes that put rows anywhere but at the end of the queue.
    pub insertions_midway: watch::Sender<u64>,
    /// Until the alarms that a recovery held back have been looked for.
    pub may_hold: AtomicBool,
    stopping: CancellationToken,
    abandon_call: CancellationToken,
}

impl AlarmSink {
    /// Opens the sink on a database whose [`TABLES`](super::TABLES) are created and registered, and
    /// migrates the legacy file if there is one. Trouble with that file is a concern, not an error.
    pub fn open(
        db: LocalDb,
        options: SinkOptions,
        latch: Latch,
        historian: Option<Arc<dyn Historian>>,
    ) -> Self {
        let folder = db.path().parent().unwrap_or(Path::new(".")).to_owned();
        let shared = Shared {
            disk: Disk::new(folder, options.disk_reserve),
            drain: Drain::new(&options).into(),
            db,
            options,
            latch,
            historian,
            pool: Pool::default(),
            lineage: Mutex::default(),
            activity: Mutex::default(),
            sightings: Sightings::default(),
            insertions_midway: watch::Sender::default(),
            may_hold: AtomicBool::new(true),
            stopping: CancellationToken::new(),
            abandon_call: CancellationToken::new(),
        };
        let sink = Self { shared: Arc::new(shared) };
        sink.migrate_legacy();
        sink
    }

    /// Drains and tidies until shutdown.
    pub async fn run(self) {
        let tidying = self.shared.stopping.run_until_cancelled(self.tidy_forever());
        let draining = self.shared.abandon_call.run_until_cancelled(self.drain_forever());
        tokio::join!(tidying, draining);
    }

    /// Ends promptly even during a hung call. Later calls give [`SinkError::ShutDown`].
    pub async fn shutdown(&self) {
        self.shared.stopping.cancel();
        let _batch_ended = tokio::time::timeout(SHUTDOWN_GRACE, self.shared.drain.lock()).await;
        self.shared.abandon_call.cancel();
    }

    pub(super) fn db(&self) -> Result<&LocalDb> {
        if self.shared.stopping.is_cancelled() { Err(SinkError::ShutDown) } else { Ok(&self.shared.db) }
    }

    pub(super) fn now(&self) -> Timestamp {
        time::now(&self.shared.db)
    }

    /// Changes whenever a row may have appeared in the part of the queue that the drain has passed.
    pub(super) fn arrangement(&self) -> u64 {
        self.shared.db.changes().borrow().rounds + *self.shared.insertions_midway.borrow()
    }

    /// A write that may put pending rows anywhere in the queue.
    pub(super) fn write_midway<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let written = self.db()?.write(work);
        self.shared.insertions_midway.send_modify(|count| *count += 1);
        written
    }
}
