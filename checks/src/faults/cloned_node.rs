use localdb_rig::{A1, A2, HISTORIAN, Plan, Result, Rig};
use serde::{Deserialize, Serialize};

use super::reunion::{Apart, BOTH_KEEP_ALL};
use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::Deliveries;
use crate::evidence::replica::{Copies, Replica};
use crate::scenario::pair;
use crate::scenario::traffic::{self, alarms};
use crate::verdict::{Judgement, premise};

pub struct ClonedNode;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    inherited: Vec<String>,
    clone: Replica,
    apart: Apart,
    met: Copies,
    deliveries: Deliveries,
}

impl Check for ClonedNode {
    const NAME: &str = "cloned_node";
    const PROMISE: &str = "A node started on a copy of its peer's file loses nothing on either side.";
    const METHOD: &str = "Copies the data folder of the running site-a-1, with alarms that it has not yet sent to any \
        peer, to site-a-2. Both then take different alarms while cut off, as two continuations of one history. \
        After they meet, both files must have them all, and each must arrive once.";
    const CONTROL: Control = Control {
        sabotage: "The node is cloned again after it has taken alarms of its own.",
        breaks: BOTH_KEEP_ALL,
    };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, HISTORIAN]).unset_all("central")
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let (original, twin) = (rig.node(A1), rig.node(A2));
        rig.primary_and_standby().await?;
        traffic::hold_deliveries(rig).await?;
        rig.link(A1, A2).reset().await?;
        let inherited = traffic::give(&original, &alarms("boiler", 30)).await?;

        let clone = async || {
            twin.stop().await?;
            twin.clone_of(A1).await?;
            twin.start().await?;
            Replica::of(&twin).await
        };
        let cloned = clone().await?;
        let apart = Apart::write(rig, "pump", [30, 30]).await?;
        if mode.is_control() {
            clone().await?;
        }

        rig.link(A1, A2).heal().await?;
        let met = pair::settled(rig).await?;
        rig.historian().heal().await?;
        traffic::all_drained(rig).await?;
        let deliveries = Deliveries::of(rig, [&inherited[..], &apart.accepted].concat()).await?;
        Ok(Evidence { inherited, clone: cloned, apart, met, deliveries })
    }

    fn judge(Evidence { inherited, clone, apart, met, deliveries }: &Evidence) -> Judgement {
        premise!(
            clone.buffers(inherited, BOTH_KEEP_ALL).is_ok(),
            "the clone did not start from its peer's alarms"
        );
        apart.merged_into(met, inherited)?;
        deliveries.all_arrived_once()?;
        Ok(format!(
            "{} inherited and {} later alarms were in both files, and arrived once",
            inherited.len(),
            apart.accepted.len()
        ))
    }
}
