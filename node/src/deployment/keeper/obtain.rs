//! Gets the artifact of central's current deployment, and does not let a slow download hold anything up.

use anyhow::{Context, bail};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{BOOT_PATIENCE, Keeper, RETRY_INTERVAL, on};
use crate::deployment::central::Answer;
use crate::deployment::{Artifact, Central, Deployment};

impl Keeper {
    /// From the last attempt or the cache where possible, which spares a slow link the download.
    pub(super) async fn obtain(&mut self, current: &Deployment) -> anyhow::Result<Artifact> {
        if let Some((_, artifact)) = self.fetched.take().filter(|(fetched, _)| fetched == current) {
            return Ok(artifact);
        }
        match self.cached(current).await {
            Some(artifact) => Ok(artifact),
            None => self.download(current).await,
        }
    }

    async fn cached(&self, deployment: &Deployment) -> Option<Artifact> {
        let pointer = self.pointers.iter().find(|pointer| pointer.deployment == *deployment)?.clone();
        on(&self.cache, move |cache| cache.load(&pointer)).await.ok()
    }

    /// On a slow link this takes hours, in which the peer may replicate a copy, or central name another deployment.
    async fn download(&mut self, current: &Deployment) -> anyhow::Result<Artifact> {
        let url = self.config.url.clone().context("central.url is not set")?;
        let (cluster_id, folder, generation) =
            (self.cluster_id.clone(), self.folder.clone(), current.generation);
        let mut partial = self.partial.take();
        let mut download = AbortOnDropHandle::new(tokio::spawn(async move {
            let fetch = async {
                Central::connect(&url, &cluster_id).await?.fetch(generation, &folder, &mut partial).await
            };
            (fetch.await, partial)
        }));
        let mut wait = BOOT_PATIENCE;
        loop {
            tokio::select! {
                biased;
                ended = &mut download => {
                    let (outcome, partial) = ended?;
                    self.partial = partial;
                    return outcome;
                }
                () = sleep(wait) => wait = RETRY_INTERVAL,
            }
            if matches!(&*self.answers.borrow(), Answer::Current(newest) if newest != current) {
                bail!("central has named another meanwhile");
            }
            let before = self.pointers.clone();
            self.read_pointers().await;
            if self.pointers != before
                && let Some(artifact) = self.cached(current).await
            {
                return Ok(artifact);
            }
            if self.running.is_none() {
                self.boot_from_cache().await;
                if self.running.is_some() {
                    self.report();
                }
            }
        }
    }
}
