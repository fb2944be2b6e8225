//! Notices that the running node's file is corrupt.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::concern::Concern;
use crate::database::CORRUPTION_ADVICE;
use crate::engine::offline::{self, Check};
use crate::engine::{self, LocalDb};
use crate::task::blocking;

/// Lets the node boot before the whole file is read.
const FIRST_CHECK_DELAY: Duration = Duration::from_secs(2);
/// The pause after a check is this many times as long as it took.
const REST: u32 = 10;

/// Checks the file once after the start, and again whenever SQLite reports corruption to any part of the node.
#[derive(Clone)]
pub struct CorruptionWatch(Arc<OnceLock<Concern>>);

impl CorruptionWatch {
    /// The view, and the work behind it, which the caller spawns.
    pub fn new(db: LocalDb) -> (Self, impl Future<Output = ()>) {
        let (found, mut reports) = (Arc::new(OnceLock::new()), engine::corruption_reports());
        let view = Self(found.clone());
        let work = async move {
            sleep(FIRST_CHECK_DELAY).await;
            let mut check = Check::Quick;
            let finding = loop {
                let (began, db) = (Instant::now(), db.clone());
                match blocking(move || db.read(|connection| offline::corruption(connection, check))).await {
                    Ok(None) => tracing::debug!("the database passed its check"),
                    Ok(Some(finding)) => break finding,
                    Err(error) if error.is_corrupt() => break error.to_string(),
                    Err(error) => tracing::warn!("cannot check the database: {error}"),
                }
                sleep(began.elapsed() * REST).await;
                reports.changed().await.ok();
                check = Check::Full;
            };
            let message = format!("{} is corrupt ({finding})", db.path().display());
            found.get_or_init(|| Concern::unhealthy("database_corrupt", &message, CORRUPTION_ADVICE));
            tracing::error!("{message}; {CORRUPTION_ADVICE}");
        };
        (view, work)
    }

    pub fn concern(&self) -> Option<Concern> {
        self.0.get().cloned()
    }
}
