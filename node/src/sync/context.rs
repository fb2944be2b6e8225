//! What the tasks of one [`Replicator`](super::Replicator) share.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::handshake::Seat;
use super::keys::Keys;
use super::options::SyncOptions;
use super::session::{LinkMemory, Session};
use super::status::{Condition, PeerView, SyncCounters};
use super::transport::CallError;
use crate::engine::LocalDb;
use crate::task;

pub struct Context {
    pub db: LocalDb,
    pub options: SyncOptions,
    pub listen_address: Option<SocketAddr>,
    pub keys: watch::Sender<Keys>,
    /// This node's latest word on each topic.
    pub announcements: watch::Sender<BTreeMap<String, Bytes>>,
    pub peer: watch::Sender<PeerView>,
    pub condition: watch::Sender<Condition>,
    pub counters: Mutex<SyncCounters>,
    /// The call that has been admitted.
    pub seat: watch::Sender<Option<Seat>>,
    /// Held by the running session, so that a successor starts only once it has ended.
    pub turn: tokio::sync::Mutex<()>,
    pub session: Mutex<Option<Arc<Session>>>,
    pub link_memory: Mutex<Option<Arc<LinkMemory>>>,
    pub stop: CancellationToken,
    pub tasks: TaskTracker,
}

impl Context {
    pub fn new(db: LocalDb, options: SyncOptions, listen_address: Option<SocketAddr>) -> Arc<Self> {
        Arc::new(Self {
            db,
            keys: watch::Sender::new(options.keys.clone()),
            options,
            listen_address,
            announcements: watch::Sender::default(),
            peer: watch::Sender::default(),
            condition: watch::Sender::default(),
            counters: Mutex::default(),
            seat: watch::Sender::default(),
            turn: tokio::sync::Mutex::default(),
            session: Mutex::default(),
            link_memory: Mutex::default(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    /// Runs a task until it ends or the replicator stops. A panic in it stops the replicator.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stop_on_panic = self.stop.clone().drop_guard();
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(async move {
            task.await;
            stop_on_panic.disarm();
        }));
    }

    /// Runs work that blocks. Shutting down waits for it, since it may hold the database open.
    pub async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let running = self.tasks.token();
        // The token goes with the result, which may hold the database too, and is dropped late if nobody waits.
        task::blocking(move || (work(), running)).await.0
    }

    pub fn count(&self, update: impl FnOnce(&mut SyncCounters)) {
        update(&mut self.counters.lock());
    }

    /// Sets one part of the condition, and says whether that changed it, so that callers log a state once.
    pub fn note<T: PartialEq>(&self, part: impl FnOnce(&mut Condition) -> &mut T, value: T) -> bool {
        self.condition.send_if_modified(|condition| {
            let part = part(condition);
            let changed = *part != value;
            *part = value;
            changed
        })
    }

    /// Notes how the latest try at something went. A failure is logged when it is a new one.
    pub fn note_failure(
        &self,
        part: impl FnOnce(&mut Condition) -> &mut Option<String>,
        failure: Option<String>,
    ) {
        if self.note(part, failure.clone())
            && let Some(failure) = failure
        {
            tracing::warn!("sync: {failure}");
        }
    }

    pub fn note_call_error(&self, error: &CallError) {
        match error {
            CallError::Redundant => return,
            CallError::KeyMismatch => self.count(|counters| counters.auth_failures += 1),
            CallError::Refused(_) | CallError::Lost(_) => {}
        }
        self.note_failure(|condition| &mut condition.last_error, Some(error.to_string()));
    }
}
