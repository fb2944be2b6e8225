//! Brings the cache into line with central, once central's current deployment is applied and stored.

use std::path::Path;

use super::cache::Cache;
use super::{Central, CentralUrl, blocking};

/// Drops higher generations that central does not know, prunes, and stores a damaged older one again.
pub async fn reconcile(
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
                let artifact = central.fetch(generation, folder).await?;
                on(cache, move |cache| cache.store(&deployment, &artifact)).await?;
                tracing::info!(generation, "stored a damaged generation again");
            }
            _ => {}
        }
    }
    Ok(())
}

/// Calls the cache from async code.
pub async fn on<T: Send + 'static>(cache: &Cache, call: impl FnOnce(&Cache) -> T + Send + 'static) -> T {
    let cache = cache.clone();
    blocking(move || call(&cache)).await
}
