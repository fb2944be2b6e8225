//! Brings the cache into line with central, once central's current deployment is applied.

use std::path::Path;

use super::{Keeper, on, set};
use crate::deployment::cache::Cache;
use crate::deployment::central::Answer;
use crate::deployment::{Central, CentralUrl};
use crate::text::explain;

impl Keeper {
    /// Stores what central gave, and looks again whenever the peer has changed the cache.
    pub(super) async fn tend_cache(&mut self) {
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
        match reconcile(&self.cache, url, &self.cluster_id, current, &self.folder).await {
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
}

/// Drops higher generations that central does not know, prunes, and stores a damaged older one again.
async fn reconcile(
    cache: &Cache,
    url: &CentralUrl,
    cluster_id: &str,
    current: i64,
    folder: &Path,
) -> anyhow::Result<()> {
    for pointer in on(cache, move |cache| cache.prune(current).and_then(|()| cache.pointers())).await? {
        let generation = pointer.deployment.generation;
        if generation == current
            || (generation < current && on(cache, move |cache| cache.is_intact(&pointer)).await?)
        {
            continue;
        }
        // Asked after the pointer was read: what the peer cached a moment ago, central knows by now.
        let central = Central::connect(url, cluster_id).await?;
        match central.find(generation).await? {
            // A central that has lost the current deployment too is being emptied or restored, and proves nothing.
            // Nor does a replica, which may lag.
            None if generation > current
                && !central.is_replica().await?
                && central.find(current).await?.is_some() =>
            {
                on(cache, move |cache| cache.remove(generation)).await?;
                tracing::warn!(generation, "dropped a cached generation that central does not know");
            }
            Some(deployment) if generation < current => {
                let artifact = central.fetch(generation, folder, &mut None).await?;
                on(cache, move |cache| cache.store(&deployment, &artifact)).await?;
                tracing::info!(generation, "stored a damaged generation again");
            }
            _ => {}
        }
    }
    Ok(())
}
