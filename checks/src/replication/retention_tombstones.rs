use localdb_rig::{A1, A2, Plan, Published, Result, Rig, SQL};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::replica::Copies;
use crate::scenario::traffic::{self, SMALL};
use crate::scenario::{pair, sabotage};
use crate::verdict::{Judgement, require};

const REMOVED: &str = "the first generation is gone from both nodes";
const TOMBSTONES: &str = "each removed row leaves the pruning node's tombstone";
const KEPT: &str = "both nodes hold the two newest generations";

pub struct RetentionTombstones;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    published: [Published; 3],
    pruner_epoch: String,
    before: Copies,
    after: Copies,
}

impl Check for RetentionTombstones {
    const NAME: &str = "retention_tombstones";
    const PROMISE: &str = "A third deployment removes the first from both nodes, with identical tombstones, though \
        only one node pruned.";
    const METHOD: &str = "Publishes three deployments that only site-a-1 can fetch. Compares copies of both files \
        before and after the third, and looks for a tombstone from site-a-1 in place of each row of the first.";
    const CONTROL: Control =
        Control { sabotage: "site-a-2 is given a wrong key before the third deployment.", breaks: REMOVED };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, SQL]).unset(A2, "central")
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let first = traffic::deploy(rig, A1, SMALL).await?;
        let second = traffic::deploy(rig, A1, SMALL).await?;
        let before = pair::settled(rig).await?;

        if mode.is_control() {
            sabotage::lock_out(&rig.node(A2)).await?;
        }
        let third = traffic::deploy(rig, A1, SMALL).await?;
        let pruned = rig
            .node(A1)
            .wait_until("it has pruned", |status| status.deployment.cached_generations.len() <= 2)
            .await?;
        let after = pair::settled(rig).await?;
        Ok(Evidence { published: [first, second, third], pruner_epoch: pruned.sync.epoch, before, after })
    }

    fn judge(
        Evidence { published: [first, second, third], pruner_epoch, before, after }: &Evidence,
    ) -> Judgement {
        before.both_hold(first, KEPT)?;
        let rows = before.0[0].versions_of(first).len();
        for copy in &after.0 {
            let lingers =
                [&copy.artifacts, &copy.pointers].iter().any(|part| part.contains_key(&first.generation));
            require!(!lingers, REMOVED, "{} still has generation {}", copy.node, first.generation);

            let versions = copy.versions_of(first);
            let tombstones = versions.iter().filter(|row| row.deleted && row.origin == *pruner_epoch).count();
            require!(tombstones == rows, TOMBSTONES, "{} has {tombstones} for {rows} rows", copy.node);
        }
        after.both_hold(second, KEPT)?;
        after.both_hold(third, KEPT)?;
        after.are_identical()?;
        Ok(format!("{rows} rows pruned by one node; the same {rows} tombstones on both"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{EPOCH, copies, published, version};
    use crate::evidence::replica::Version;
    use crate::verdict::broken;

    fn judge(kept: &[i64], tombstone_from: Option<&str>) -> Judgement {
        let mut after = copies(kept);
        for copy in &mut after.0 {
            copy.versions.extend(tombstone_from.map(|epoch| Version {
                deleted: true,
                origin: epoch.into(),
                ..version(1)
            }));
        }
        let published = [1, 2, 3].map(published);
        RetentionTombstones::judge(&Evidence {
            published,
            pruner_epoch: EPOCH.into(),
            before: copies(&[1, 2]),
            after,
        })
    }

    #[test]
    fn the_rows_must_go_by_the_pruners_tombstones_and_no_others_with_them() {
        assert!(judge(&[2, 3], Some(EPOCH)).is_ok());
        assert_eq!(broken(judge(&[2, 3], None)), TOMBSTONES);
        assert_eq!(broken(judge(&[2, 3], Some("the peer"))), TOMBSTONES);
        assert_eq!(broken(judge(&[3], Some(EPOCH))), KEPT);
    }
}
