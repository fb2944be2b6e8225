use localdb_rig::{A1, A2, Plan, Result, Rig};
use serde::{Deserialize, Serialize};

use super::stale_file::{self, Comeback, RETENTION, STAYS_DELETED};
use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::Deliveries;
use crate::evidence::replica::Replica;
use crate::scenario::pair;
use crate::scenario::traffic::{self, alarms};
use crate::verdict::{Judgement, premise};

pub struct LongAbsence;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    comeback: Comeback,
    unsent: Vec<String>,
    arrived_before_return: Vec<String>,
    deliveries: Deliveries,
}

impl Check for LongAbsence {
    const NAME: &str = "long_absence";
    const PROMISE: &str = "A node that was away for longer than `tombstone_retention` resurrects nothing, and its \
        unsent alarms arrive.";
    const METHOD: &str = "With a retention of 1 s, stops site-a-2 while it has a deployment, alarms that its peer has \
        too, and alarms that only it has. The peer deletes the shared rows. Site-a-2 returns once the deletes are \
        three times as old as the retention.";
    const CONTROL: Control = Control { sabotage: stale_file::SABOTAGE, breaks: STAYS_DELETED };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        stale_file::plan()
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let (survivor, absentee) = (rig.node(A1), rig.node(A2));
        let (accepted, shared) = stale_file::share_rows(rig).await?;
        rig.link(A1, A2).reset().await?;
        let unsent = traffic::give(&absentee, &alarms("pump", 20)).await?;
        absentee.stop().await?;
        rig.link(A1, A2).heal().await?;

        stale_file::delete_shared_rows(rig).await?;
        let long_expired = survivor.status().await?.time + 3 * RETENTION;
        survivor
            .wait_until("the deletes are past their retention", |status| status.time > long_expired)
            .await?;
        let survivor = Replica::of(&survivor).await?;
        let arrived = rig.historian().deliveries().await?;

        // Otherwise the drain would delete a resurrected alarm before the files are compared.
        traffic::hold_deliveries(rig).await?;
        absentee.start().await?;
        let met = pair::settled(rig).await?;
        rig.historian().heal().await?;
        traffic::all_drained(rig).await?;
        let mut comeback = Comeback { shared, survivor, met };
        if mode.is_control() {
            comeback.resurrect_a_row(rig).await?;
        }
        Ok(Evidence {
            comeback,
            arrived_before_return: arrived.into_iter().map(|delivery| delivery.payload).collect(),
            deliveries: Deliveries::of(rig, [&accepted[..], &unsent].concat()).await?,
            unsent,
        })
    }

    fn judge(Evidence { comeback, unsent, arrived_before_return, deliveries }: &Evidence) -> Judgement {
        let deleted = comeback.resurrects_nothing()?;
        deliveries.all_arrived_once()?;
        let got_out = unsent.iter().any(|payload| arrived_before_return.contains(payload));
        premise!(!got_out, "its own alarms got out before it left");
        Ok(format!("{deleted} deleted rows stayed deleted; its {} unsent alarms arrived once", unsent.len()))
    }
}
