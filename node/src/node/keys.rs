//! Reads the sync keys again while the node runs, so that they rotate with no restart.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::concern::Concern;
use crate::config::{Config, SyncKeys};
use crate::sync::Replicator;
use crate::task::blocking;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// A change counts once it has stood this long, because an editor's half-written file can look valid.
const SETTLE_TIME: Duration = Duration::from_millis(200);

pub struct KeyWatch {
    wake: Arc<Notify>,
    problem: watch::Receiver<Option<String>>,
}

impl KeyWatch {
    /// The handle, and the work behind it.
    pub fn new(config: &Config, replicator: Replicator) -> (Self, impl Future<Output = ()> + use<>) {
        let wake = Arc::new(Notify::new());
        let (problems, problem) = watch::channel(None);
        let (file, mut in_use, woken) = (config.file.clone(), config.local_db.keys.clone(), wake.clone());
        let work = async move {
            loop {
                let _ = timeout(POLL_INTERVAL, woken.notified()).await;
                let read = load(&file).await;
                let problem = if read.as_ref() == Ok(&in_use) {
                    None
                } else {
                    sleep(SETTLE_TIME).await;
                    if load(&file).await != read {
                        continue;
                    }
                    read.and_then(|keys| adopt(keys, &mut in_use, &replicator)).err()
                };
                if problems.send_replace(problem.clone()) != problem
                    && let Some(problem) = problem
                {
                    tracing::warn!(problem, "the sync keys in use are kept");
                }
            }
        };
        (Self { wake, problem }, work)
    }

    pub fn reload(&self) {
        self.wake.notify_one();
    }

    pub fn concern(&self) -> Option<Concern> {
        self.problem.borrow().as_ref().map(|problem| {
            Concern::degraded(
                "keys_not_reloaded",
                format!("the sync keys cannot be read again, so those in use are kept: {problem}"),
                "mend it before the next restart; `check-config` tests it",
            )
        })
    }
}

async fn load(file: &Path) -> Result<SyncKeys, String> {
    let file = file.to_owned();
    blocking(move || SyncKeys::load(&file).map_err(|error| error.to_string())).await
}

/// Keys that cannot work never replace ones that do.
fn adopt(keys: SyncKeys, in_use: &mut SyncKeys, replicator: &Replicator) -> Result<(), String> {
    if let Some(problem) = keys.keys().problem() {
        return Err(keys.unreadable.into_iter().next().unwrap_or(problem));
    }
    replicator.set_keys(keys.keys());
    *in_use = keys;
    Ok(())
}
