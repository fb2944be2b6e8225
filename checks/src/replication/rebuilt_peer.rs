use localdb_rig::{A1, A2, Artifact, Plan, Published, Result, Rig, SITE_A, SQL, Service};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::replica::Copies;
use crate::scenario::traffic::{self, SMALL};
use crate::scenario::{pair, sabotage};
use crate::verdict::{Judgement, premise};

const GETS_ALL_BACK: &str = "a wiped node gets everything back";
const SURVIVOR_KEEPS_ALL: &str = "the survivor loses nothing";

pub struct RebuiltPeer;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    /// What each node wrote, and in which epoch.
    own_rows: [(Published, String); 2],
    before: Copies,
    /// After wiping site-a-1, and after wiping site-a-2.
    rebuilt: [Copies; 2],
}

impl Check for RebuiltPeer {
    const NAME: &str = "rebuilt_peer";
    const PROMISE: &str = "Either node, wiped, gets everything back, its own old rows included, and removes nothing \
        from the survivor.";
    const METHOD: &str = "Has each node cache one deployment that the other cannot fetch, and stops SQL. Wipes each \
        node in turn, and compares both files with what they held before, row by row and version by version.";
    const CONTROL: Control = Control {
        sabotage: "The second node to be wiped comes back with a wrong key.",
        breaks: GETS_ALL_BACK,
    };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, SQL])
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        rig.link(A2, SQL).reset().await?;
        let by_first = traffic::deploy(rig, A1, SMALL).await?;
        pair::settled(rig).await?;

        rig.stop([A2]).await?;
        rig.link(A1, SQL).reset().await?;
        rig.link(A2, SQL).heal().await?;
        let by_second = rig.central().publish(SITE_A, Artifact::random(SMALL)).await?;
        rig.start([A2]).await?;
        rig.node(A2).wait_until_cached(&by_second).await?;
        rig.stop([SQL]).await?;
        let before = pair::settled(rig).await?;
        let [first, second] = pair::sync_statuses(rig).await?;

        let first_rebuilt = rebuild(rig, A1).await?;
        if mode.is_control() {
            sabotage::give_wrong_key(&rig.node(A2)).await?;
        }
        let rebuilt = [first_rebuilt, rebuild(rig, A2).await?];
        Ok(Evidence { own_rows: [(by_first, first.epoch), (by_second, second.epoch)], before, rebuilt })
    }

    fn judge(Evidence { own_rows, before, rebuilt }: &Evidence) -> Judgement {
        before.are_identical()?;
        let original = &before.0[0];
        let each_wrote = own_rows.iter().all(|(published, epoch)| original.has_from(published, epoch));
        premise!(each_wrote, "a node had no rows of its own to get back");

        for (wiped, copies) in rebuilt.iter().enumerate() {
            copies.0[1 - wiped].equals(original, SURVIVOR_KEEPS_ALL)?;
            copies.0[wiped].equals(original, GETS_ALL_BACK)?;
        }
        Ok(format!("each node in turn got all {} rows back, its own included", original.row_count()))
    }
}

async fn rebuild(rig: &Rig, service: Service) -> Result<Copies> {
    let node = rig.node(service);
    node.stop().await?;
    node.wipe().await?;
    node.start().await?;
    pair::settled(rig).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{EPOCH, copies, published};
    use crate::verdict::broken;

    fn judge(last: Copies) -> Judgement {
        let own_rows = [1, 2].map(|generation| (published(generation), EPOCH.to_owned()));
        RebuiltPeer::judge(&Evidence { own_rows, before: copies(&[1, 2]), rebuilt: [copies(&[1, 2]), last] })
    }

    #[test]
    fn converging_on_less_is_the_survivors_loss() {
        assert!(judge(copies(&[1, 2])).is_ok());
        assert_eq!(broken(judge(copies(&[1]))), SURVIVOR_KEEPS_ALL);
        assert_eq!(broken(judge(copies(&[]))), SURVIVOR_KEEPS_ALL);
    }
}
