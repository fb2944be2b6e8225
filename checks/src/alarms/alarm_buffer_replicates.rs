use localdb_rig::{A1, A2, HISTORIAN, Plan, Result, Rig};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::replica::Copies;
use crate::scenario::traffic::{self, alarms};
use crate::scenario::{pair, sabotage};
use crate::verdict::{Judgement, premise};

const ON_BOTH: &str = "both nodes buffer exactly the accepted alarms, byte for byte";

pub struct AlarmBufferReplicates;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    accepted: Vec<String>,
    copies: Copies,
}

impl Check for AlarmBufferReplicates {
    const NAME: &str = "alarm_buffer_replicates";
    const PROMISE: &str = "With the historian down, alarms given to one node are identical on both.";
    const METHOD: &str = "Gives some alarms to the Primary alone and others to the standby alone. Compares the \
        payloads in copies of both files with what was sent, and the files with each other.";
    const CONTROL: Control = Control { sabotage: "The standby is given a wrong key.", breaks: ON_BOTH };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, HISTORIAN]).unset_all("central")
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let (primary, standby) = rig.primary_and_standby().await?;
        rig.historian().down().await?;
        if mode.is_control() {
            sabotage::lock_out(&standby).await?;
        }
        let mut accepted = traffic::give(&primary, &alarms("pump", 100)).await?;
        accepted.extend(traffic::give(&standby, &alarms("Kühlventil", 50)).await?);
        rig.historian().wait_until_bitten(1).await?;
        Ok(Evidence { accepted, copies: pair::settled(rig).await? })
    }

    fn judge(Evidence { accepted, copies }: &Evidence) -> Judgement {
        premise!(!accepted.is_empty(), "no alarm was accepted");
        for copy in &copies.0 {
            copy.buffers(accepted, ON_BOTH)?;
        }
        copies.are_identical()?;
        Ok(format!("{} alarms, each given to one node, identical on both", accepted.len()))
    }
}
