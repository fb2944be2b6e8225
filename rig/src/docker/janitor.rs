//! Sees to it that a rig is removed, however this process's work on it ends.
//!
//! Creation and removal run on a runtime of their own. So a caller that is cancelled, panics or is interrupted
//! cannot leave a request half-way, to be completed by the engine after the removal has looked.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use bollard::Docker;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::RwLock;

use super::removal::remove_rig;

type Hook = Box<dyn FnOnce() + Send>;

static HOOKS: Mutex<Vec<Hook>> = Mutex::new(Vec::new());
static CLAIMS: Mutex<Vec<Weak<Claim>>> = Mutex::new(Vec::new());
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

static JANITOR: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("rig-janitor")
        .enable_all()
        .build()
        .expect("a thread can be started");
    let _context = runtime.enter();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut signals = signal(kind).expect("these signals can be handled");
        runtime.spawn(async move {
            signals.recv().await;
            clean_up_and_exit(128 + kind.as_raw_value()).await;
        });
    }
    runtime
});

/// Registers work to do when SIGINT, SIGTERM or SIGHUP arrives, before the rigs are removed and the process exits.
pub fn on_interrupt(hook: impl FnOnce() + Send + 'static) {
    HOOKS.lock().push(Box::new(hook));
    LazyLock::force(&JANITOR);
}

async fn clean_up_and_exit(code: i32) {
    if INTERRUPTED.swap(true, Ordering::SeqCst) {
        return;
    }
    let hooks = std::mem::take(&mut *HOOKS.lock());
    // On a thread of its own, so that a hook that panics does not stop the removal.
    let _ = tokio::task::spawn_blocking(|| hooks.into_iter().for_each(|hook| hook())).await;
    let claims: Vec<_> = CLAIMS.lock().iter().filter_map(Weak::upgrade).collect();
    join_all(claims.iter().map(|claim| claim.remove_if_held())).await;
    std::process::exit(code);
}

/// Once a signal has arrived, the exit and its code belong to the handler.
fn stay_if_interrupted() {
    while INTERRUPTED.load(Ordering::SeqCst) {
        std::thread::park();
    }
}

/// A rig, as the janitor knows it.
pub(super) struct Claim {
    pub docker: &'static Docker,
    pub rig: String,
    /// Whether this process still has to remove the rig.
    held: AtomicBool,
    /// Creations share this lock, and the removal takes it alone.
    released: RwLock<bool>,
}

impl Claim {
    pub fn new(docker: &'static Docker, rig: String, held: bool) -> Arc<Self> {
        let claim = Arc::new(Self { docker, rig, held: AtomicBool::new(held), released: RwLock::new(false) });
        let mut claims = CLAIMS.lock();
        claims.retain(|claim| claim.strong_count() > 0);
        claims.push(Arc::downgrade(&claim));
        claim
    }

    pub fn keep(&self) {
        self.held.store(false, Ordering::SeqCst);
    }

    /// Runs `creation` to its end even if the caller goes away, and never during or after the removal.
    pub async fn create(
        self: Arc<Self>,
        creation: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) -> anyhow::Result<()> {
        let guarded = async move {
            let released = self.released.read().await;
            anyhow::ensure!(!*released && !INTERRUPTED.load(Ordering::SeqCst), "the rig has been taken down");
            creation.await
        };
        JANITOR.spawn(guarded).await?
    }

    pub async fn release(self: Arc<Self>) -> anyhow::Result<()> {
        let removal = JANITOR.spawn(async move { self.remove().await }).await;
        stay_if_interrupted();
        removal?
    }

    /// Blocks until the rig is gone, if this process has to remove it.
    pub fn abandon(self: Arc<Self>) {
        if self.held.load(Ordering::SeqCst) {
            let (sender, removed) = std::sync::mpsc::channel();
            JANITOR.spawn(async move {
                self.remove_if_held().await;
                sender.send(())
            });
            let _ = removed.recv();
        }
        stay_if_interrupted();
    }

    async fn remove(&self) -> anyhow::Result<()> {
        let mut released = self.released.write().await;
        *released = true;
        let removal = remove_rig(self.docker, &self.rig).await;
        self.held.store(removal.is_err(), Ordering::SeqCst);
        removal
    }

    async fn remove_if_held(&self) {
        if self.held.load(Ordering::SeqCst)
            && let Err(error) = self.remove().await
        {
            tracing::error!("{error:#}");
        }
    }
}
