//! Decides what runs. Each pass compares central's last answer, the cache and what is running, and closes the gap.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::cache::{Cache, Pointer};
use super::central::Answer;
use super::retry::Retry;
use super::status::Faults;
use super::upkeep::{self, on};
use super::{
    Artifact, Central, CentralConfig, Deployment, DeploymentCounters, DeploymentState, DeploymentStatus,
    Report, apply,
};
use crate::engine::{Changes, LocalDb};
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

    /// Makes central's current deployment the running one.
    async fn follow(&mut self, current: Deployment) {
        if let Some(running) = self.running.as_mut().filter(|running| running.deployment == current) {
            if !running.confirmed {
                tracing::info!(generation = current.generation, "central confirmed the cached deployment");
            }
            (running.confirmed, running.fell_back) = (true, false);
            (self.faults.apply, self.faults.load, self.fetched) = (None, None, None);
            return;
        }
        if !self.follow_retry.is_due(&current) {
            return;
        }
        self.faults.fetch = None;
        match self.obtain(&current).await {
            Ok(artifact) if self.apply(&current, &artifact).await => {
                tracing::info!(
                    generation = current.generation,
                    sha256 = artifact.sha256(),
                    "applied a deployment"
                );
                self.running = Some(Running {
                    deployment: current,
                    artifact,
                    confirmed: true,
                    stored: false,
                    fell_back: false,
                });
                (self.faults.load, self.settled) = (None, None);
                return;
            }
            Ok(artifact) => self.fetched = Some((current.clone(), artifact)),
            Err(error) => {
                set(
                    &mut self.faults.fetch,
                    format!("cannot fetch generation {}: {}", current.generation, explain(&*error)),
                );
            }
        }
        self.follow_retry.failed(current);
    }

    /// From the last attempt or the cache where possible, which spares a slow link the download.
    async fn obtain(&mut self, current: &Deployment) -> anyhow::Result<Artifact> {
        if let Some((_, artifact)) = self.fetched.take().filter(|(fetched, _)| fetched == current) {
            return Ok(artifact);
        }
        if let Some(pointer) = self.pointers.iter().find(|pointer| pointer.deployment == *current).cloned()
            && let Ok(artifact) = on(&self.cache, move |cache| cache.load(&pointer)).await
        {
            return Ok(artifact);
        }
        let url = self.config.url.clone().context("central.url is not set")?;
        let (cluster_id, folder) = (self.cluster_id.clone(), self.folder.clone());
        let mut download = pin!(async {
            Central::connect(&url, &cluster_id).await?.fetch(current.generation, &folder).await
        });
        if self.running.is_some() {
            return download.await;
        }
        if let Ok(downloaded) = timeout(BOOT_PATIENCE, &mut download).await {
            return downloaded;
        }
        let boot_meanwhile = async {
            self.boot_from_cache().await;
            if self.running.is_some() {
                self.report();
            }
        };
        tokio::join!(download, boot_meanwhile).0
    }

    /// Runs the highest cached generation that verifies, if it is above the running one.
    async fn boot_from_cache(&mut self) {
        let floor = self.running.as_ref().map(|running| running.deployment.generation);
        // When central's choice will not apply, the site still needs something to run, and that choice is not it.
        let refused = self.refused();
        let is_candidate = |pointer: &&Pointer| {
            Some(pointer.deployment.generation) > floor && Some(&pointer.deployment) != refused
        };
        let candidates: Vec<Pointer> = self.pointers.iter().filter(is_candidate).cloned().collect();
        if candidates.is_empty() || !self.boot_retry.is_due(&candidates) {
            return;
        }
        let mut fell_back = false;
        for pointer in candidates.clone() {
            let deployment = pointer.deployment.clone();
            match on(&self.cache, move |cache| cache.load(&pointer)).await {
                Err(error) => {
                    set(&mut self.faults.load, explain(&error));
                    fell_back = true;
                }
                Ok(artifact) if self.apply(&deployment, &artifact).await => {
                    let generation = deployment.generation;
                    tracing::warn!(generation, fell_back, sha256 = artifact.sha256(), "running_from_cache");
                    self.counters.cache_boots += 1;
                    self.faults.load.take_if(|_| !fell_back);
                    self.running =
                        Some(Running { deployment, artifact, confirmed: false, stored: true, fell_back });
                    return;
                }
                // It worked once, so the fault is likely the site's, and an older one would fare no better.
                Ok(_) => break,
            }
        }
        self.boot_retry.failed(candidates);
    }

    /// Central's current deployment, if applying it has failed.
    fn refused(&self) -> Option<&Deployment> {
        let (fetched, _) = self.fetched.as_ref()?;
        matches!(&self.answer, Answer::Current(current) if current == fetched).then_some(fetched)
    }

    async fn apply(&mut self, deployment: &Deployment, artifact: &Artifact) -> bool {
        let generation = deployment.generation;
        let outcome = apply::apply(&self.config, deployment, artifact).await;
        match &outcome {
            Ok(()) => {
                self.counters.applies += 1;
                // A stand-in for central's choice does not mend the failure of that choice.
                if self.refused().is_none() {
                    (self.faults.apply, self.fetched) = (None, None);
                }
            }
            Err(error) => {
                self.counters.apply_failures += 1;
                set(
                    &mut self.faults.apply,
                    format!("cannot apply generation {generation}: {}", explain(&**error)),
                );
            }
        }
        outcome.is_ok()
    }

    /// Stores what central gave, and looks again whenever the peer has changed the cache.
    async fn tend_cache(&mut self) {
        let Some(running) = self.running.as_ref().filter(|running| running.confirmed) else { return };
        let deployment = running.deployment.clone();
        let is_current = self.answer == Answer::Current(deployment.clone());
        let is_needed = !running.stored || (is_current && self.settled.as_ref() != Some(&self.pointers));
        if !is_needed || !self.tend_retry.is_due(&deployment) {
            return;
        }
        let seen = self.pointers.clone();
        if self.store().await && (!is_current || self.reconcile(deployment.generation).await) {
            self.settled = Some(seen);
            self.tend_retry.reset();
        } else {
            self.settled = None;
            self.tend_retry.failed(deployment);
        }
        self.read_pointers().await;
    }

    async fn store(&mut self) -> bool {
        let Some(running) = &mut self.running else { return false };
        let (deployment, artifact) = (running.deployment.clone(), running.artifact.clone());
        let generation = deployment.generation;
        // With two newer ones in the cache, it is gone because the peer pruned it, and this node is behind.
        let newer = self.pointers.iter().filter(|pointer| pointer.deployment.generation > generation);
        if running.stored && newer.count() >= 2 {
            return true;
        }
        let outcome = on(&self.cache, move |cache| cache.store(&deployment, &artifact)).await;
        running.stored = outcome.is_ok();
        match outcome {
            Ok(()) => self.faults.store = None,
            Err(error) => {
                self.counters.store_failures += 1;
                set(
                    &mut self.faults.store,
                    format!("cannot store generation {generation}: {}", explain(&error)),
                );
            }
        }
        running.stored
    }

    async fn reconcile(&mut self, current: i64) -> bool {
        let Some(url) = &self.config.url else { return true };
        match upkeep::reconcile(&self.cache, url, &self.cluster_id, current, &self.folder).await {
            Ok(()) => self.faults.fetch = None,
            Err(error) => {
                set(
                    &mut self.faults.fetch,
                    format!("cannot check the cache against central: {}", explain(&*error)),
                );
            }
        }
        self.faults.fetch.is_none()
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
