use localdb_rig::{A1, A2, HISTORIAN, Node, Plan, Result, Rig};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::{Deliveries, ONCE};
use crate::evidence::replica::Copies;
use crate::scenario::pair::{self, PAIR};
use crate::scenario::{legacy, sabotage, traffic};
use crate::verdict::Judgement;

const MERGES: &str = "both nodes buffer each alarm of either file once";

pub struct LegacyMigration;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    merged: Copies,
    deliveries: Deliveries,
}

impl Check for LegacyMigration {
    const NAME: &str = "legacy_migration";
    const PROMISE: &str = "Two overlapping legacy files merge, replicate and are delivered once, with a crash before the rename too.";
    const METHOD: &str = "Starts each node on a legacy file of 30 alarms, 10 of them in both. A crash between the \
        commit and the rename is staged by killing a node and giving its file the old name back: on site-a-1 \
        before delivery, and on site-a-2 after.";
    const CONTROL: Control = Control { sabotage: "Replication is turned off on both nodes.", breaks: ONCE };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, HISTORIAN]).unset_all("central").stopped(A1).stopped(A2)
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let payloads: Vec<_> = traffic::alarms("pump", 50).iter().map(ToString::to_string).collect();
        for (service, share) in [(A1, &payloads[..30]), (A2, &payloads[20..])] {
            legacy::leave(&rig.node(service), share).await?;
            if mode.is_control() {
                sabotage::unpair(&rig.node(service)).await?;
            }
        }
        traffic::hold_deliveries(rig).await?;
        rig.start(PAIR).await?;
        legacy::migrated(&rig.node(A2)).await?;
        crash_before_rename(&rig.node(A1)).await?;
        let merged = pair::settled(rig).await?;

        rig.historian().heal().await?;
        traffic::all_drained(rig).await?;
        crash_before_rename(&rig.node(A2)).await?;
        traffic::all_drained(rig).await?;
        Ok(Evidence { merged, deliveries: Deliveries::of(rig, payloads).await? })
    }

    fn judge(Evidence { merged, deliveries }: &Evidence) -> Judgement {
        deliveries.all_arrived_once()?;
        for copy in &merged.0 {
            copy.buffers(&deliveries.accepted, MERGES)?;
        }
        merged.are_identical()?;
        Ok(format!(
            "two files merged into {} alarms, each delivered once, through 2 crashes",
            deliveries.accepted.len()
        ))
    }
}

/// Leaves the disk as a crash between the commit and the rename would, and lets the node finish.
async fn crash_before_rename(node: &Node) -> Result<()> {
    let file = legacy::migrated(node).await?;
    node.kill().await?;
    node.remove_file(legacy::MIGRATED_FILE).await?;
    node.write_file(legacy::FILE, &file).await?;
    node.start().await?;
    legacy::migrated(node).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{buffering, deliveries};
    use crate::verdict::broken;

    #[test]
    fn delivering_all_does_not_excuse_a_buffer_that_did_not_merge() {
        let judge =
            |merged| LegacyMigration::judge(&Evidence { merged, deliveries: deliveries(&[1, 2], &[1, 2]) });
        assert!(judge(buffering(&[1, 2])).is_ok());
        assert_eq!(broken(judge(buffering(&[1, 2, 2]))), MERGES);
    }
}
