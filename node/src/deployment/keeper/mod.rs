//! Decides what runs. Each pass compares central's last answer, the cache and what is running, and closes the gap.

mod obtain;
mod retry;
mod switch;
mod upkeep;

use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::retry::Retry;
use super::artifact::Spool;
use super::cache::{Cache, Pointer};
use super::central::Answer;
use super::status::Faults;
use super::{
    Artifact, CentralConfig, Deployment, DeploymentCounters, DeploymentState, DeploymentStatus, Report, apply,
};
use crate::engine::{Changes, LocalDb};
use crate::task::blocking;
use crate::text::explain;

/// How long a starting node waits for central's answer, and then for its artifact, before it turns to the cache.
const BOOT_PATIENCE: Duration = Duration::from_secs(3);
/// The least time between two looks at the cache while rounds keep coming.
const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// While anything is wrong, how often to see whether a retry is due.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

struct Running {
    deployment: Deployment,
    artifact: Artifact,
    /// Central has named it as current.
    confirmed: bool,
    /// It has been in the cache, intact.
    stored: bool,
    fell_back: bool,
}

pub struct Keeper {
    cache: Cache,
    cluster_id: String,
    config: CentralConfig,
    folder: PathBuf,
    answers: watch::Receiver<Answer>,
    changes: watch::Receiver<Changes>,
    reports: watch::Sender<Report>,

    answer: Answer,
    pointers: Vec<Pointer>,
    running: Option<Running>,
    /// Central's current deployment, kept between attempts to apply it.
    fetched: Option<(Deployment, Artifact)>,
    /// What has arrived of central's current deployment, kept between attempts to download it.
    partial: Option<Spool>,
    /// The pointers as they were when the cache was last found in order, for what is running.
    settled: Option<Vec<Pointer>>,
    faults: Faults,
    counters: DeploymentCounters,
    follow_retry: Retry<Deployment>,
    boot_retry: Retry<Vec<Pointer>>,
    tend_retry: Retry<Deployment>,
}

impl Keeper {
    pub fn new(
        db: LocalDb,
        cluster_id: &str,
        config: CentralConfig,
        answers: watch::Receiver<Answer>,
        reports: watch::Sender<Report>,
    ) -> Self {
        Self {
            folder: db.path().parent().unwrap_or(db.path()).into(),
            changes: db.changes(),
            cache: Cache::new(db, cluster_id),
            cluster_id: cluster_id.into(),
            config,
            answers,
            reports,
            answer: Answer::Pending,
            pointers: Vec::new(),
            running: None,
            fetched: None,
            partial: None,
            settled: None,
            faults: Faults::default(),
            counters: DeploymentCounters::default(),
            follow_retry: Retry::new(),
            boot_retry: Retry::new(),
            tend_retry: Retry::new(),
        }
    }

    pub async fn run(mut self) {
        if let Some(Err(error)) = self.config.artifact_path.as_deref().map(apply::recover) {
            tracing::warn!(%error, "cannot undo an apply that was interrupted");
        }
        let _ = timeout(BOOT_PATIENCE, self.answers.wait_for(|answer| *answer != Answer::Pending)).await;
        loop {
            let rounds = self.changes.borrow().rounds;
            self.pass().await;
            let has_retries = self.faults.gravest().is_some();
            tokio::select! {
                Ok(()) = self.answers.changed() => {}
                () = sleep(RETRY_INTERVAL), if has_retries => {}
                () = async {
                    sleep(LOOK_INTERVAL).await;
                    if self.changes.wait_for(|changes| changes.rounds != rounds).await.is_err() {
                        std::future::pending().await
                    }
                } => {}
            }
        }
    }

    async fn pass(&mut self) {
        self.hear();
        self.read_pointers().await;
        if let Answer::Current(current) = self.answer.clone() {
            self.follow(current).await;
        }
        let is_led_by_central = matches!(self.answer, Answer::Current(_));
        if self.running.as_ref().is_none_or(|running| !running.confirmed && !is_led_by_central) {
            self.boot_from_cache().await;
        }
        self.report();
        self.tend_cache().await;
        self.report();
    }

    fn hear(&mut self) {
        let answer = self.answers.borrow_and_update().clone();
        self.faults.central = match &answer {
            Answer::Pending => Some(format!("central SQL did not answer within {BOOT_PATIENCE:?}")),
            Answer::Unreachable(reason) => Some(format!("central SQL is unreachable: {reason}")),
            _ => None,
        };
        if answer == Answer::Empty && self.fetched.take().is_some() {
            self.faults.apply = None;
        }
        if answer == Answer::Empty {
            self.partial = None;
        }
        if answer != self.answer {
            self.faults.fetch = None;
            self.follow_retry.reset();
            if matches!(answer, Answer::Current(_)) {
                self.settled = None;
            }
        }
        self.answer = answer;
    }

    async fn read_pointers(&mut self) {
        match on(&self.cache, Cache::pointers).await {
            Ok(pointers) => self.pointers = pointers,
            Err(error) => set(&mut self.faults.load, format!("cannot read the cache: {}", explain(&error))),
        }
    }

    fn state(&self) -> DeploymentState {
        let nothing_deployed = matches!(self.answer, Answer::NotConfigured | Answer::Empty)
            && self.pointers.is_empty()
            && self.faults.load.is_none();
        match &self.running {
            _ if self.faults.apply.is_some() => DeploymentState::ApplyFailed,
            Some(running) if running.confirmed => DeploymentState::Current,
            Some(_) => DeploymentState::RunningFromCache,
            None if nothing_deployed => DeploymentState::None,
            None => DeploymentState::Stale,
        }
    }

    fn report(&self) {
        let running = self.running.as_ref();
        let status = DeploymentStatus {
            state: self.state(),
            generation: running.map(|running| running.deployment.generation),
            deployment_id: running.map(|running| running.deployment.deployment_id.clone()),
            revision_hash: running.map(|running| running.deployment.revision_hash.clone()),
            sha256: running.map(|running| running.artifact.sha256().into()),
            fell_back: running.is_some_and(|running| running.fell_back),
            cached_generations: self.pointers.iter().map(|pointer| pointer.deployment.generation).collect(),
            central_connected: matches!(self.answer, Answer::Current(_) | Answer::Empty),
            last_error: self.faults.gravest(),
            counters: self.counters,
        };
        let is_stale = status.state == DeploymentState::Stale;
        let before = self.reports.send_replace(Report {
            concerns: self.faults.concerns(&status),
            running: running.map(|running| (running.deployment.clone(), running.artifact.clone())),
            status,
        });
        if is_stale && before.status.state != DeploymentState::Stale {
            tracing::error!("stale: no configuration came from central, and none in the cache verifies");
        }
    }
}

/// Records a fault, and logs it unless it is the one already recorded.
fn set(fault: &mut Option<String>, message: String) {
    if fault.as_ref() != Some(&message) {
        tracing::warn!("{message}");
    }
    *fault = Some(message);
}

/// Calls the cache from async code.
async fn on<T: Send + 'static>(cache: &Cache, call: impl FnOnce(&Cache) -> T + Send + 'static) -> T {
    let cache = cache.clone();
    blocking(move || call(&cache)).await
}
