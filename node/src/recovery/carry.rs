//! Moves the alarms and the cached deployments from the former file to the new one.

use super::rescue::Former;
use super::{Replaced, altered};
use crate::alarms::salvage::{self, Salvaged};
use crate::config::Config;
use crate::deployment::cache::{Cache, CacheError};
use crate::engine::LocalDb;

pub fn carry_over(config: &Config, former: Former, new: &LocalDb) -> anyhow::Result<Replaced> {
    altered::condemn(&former.db)?;
    let Salvaged { tally, left_out } = salvage::carry(&former.db, former.is_whole, new)?;
    let mut replaced =
        Replaced { alarms: tally, delivered: left_out, problems: former.problems, ..Replaced::default() };
    // One generation lets a paired node boot alone. Its peer has the other, unless it has dropped it.
    let wanted = if config.local_db.is_paired() { 1 } else { usize::MAX };
    let [from, to] = [&former.db, new].map(|db| Cache::new(db.clone(), &config.node.cluster_id));
    carry_cache(&from, &to, wanted, &mut replaced)?;
    former.db.close();
    Ok(replaced)
}

/// Carries the newest generations that verify.
fn carry_cache(
    former: &Cache,
    new: &Cache,
    wanted: usize,
    replaced: &mut Replaced,
) -> Result<(), CacheError> {
    for pointer in former.pointers()? {
        match former.load(&pointer) {
            Ok(artifact) => {
                new.store(&pointer.deployment, &artifact)?;
                replaced.generations.push(pointer.deployment.generation);
            }
            Err(damaged @ CacheError::Damaged { .. }) => replaced.problems.push(damaged.to_string()),
            Err(error) => return Err(error),
        }
        if replaced.generations.len() == wanted {
            break;
        }
    }
    Ok(())
}
