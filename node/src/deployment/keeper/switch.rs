//! Changes what runs: to central's current deployment, or without that to the best one in the cache.

use super::{Keeper, Running, on, set};
use crate::deployment::cache::Pointer;
use crate::deployment::central::Answer;
use crate::deployment::{Artifact, Deployment, apply};
use crate::text::explain;

impl Keeper {
    /// Makes central's current deployment the running one.
    pub(super) async fn follow(&mut self, current: Deployment) {
        if let Some(running) = self.running.as_mut().filter(|running| running.deployment == current) {
            if !running.confirmed {
                tracing::info!(generation = current.generation, "central confirmed the cached deployment");
            }
            (running.confirmed, running.fell_back) = (true, false);
            (self.faults.apply, self.faults.load, self.fetched, self.partial) = (None, None, None, None);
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

    /// Runs the highest cached generation that verifies, if it is above the running one.
    pub(super) async fn boot_from_cache(&mut self) {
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
}
