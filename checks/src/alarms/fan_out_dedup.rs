use localdb_rig::{A1, A2, HISTORIAN, Plan, Result, Rig};

use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::{Deliveries, ONCE};
use crate::scenario::sabotage;
use crate::scenario::traffic::{self, alarms, give};
use crate::verdict::Judgement;

pub struct FanOutDedup;

impl Check for FanOutDedup {
    const NAME: &str = "fan_out_dedup";
    const PROMISE: &str = "One event given to both nodes, before or after its delivery, arrives once.";
    const METHOD: &str = "Gives the same events to both nodes in three ways: while the historian holds its answer, \
        to both at once while it answers, and again after they were delivered. Counts arrivals by payload.";
    const CONTROL: Control = Control { sabotage: "Replication is turned off on the standby.", breaks: ONCE };

    type Evidence = Deliveries;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, HISTORIAN]).unset_all("central")
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Deliveries> {
        let (primary, standby) = rig.primary_and_standby().await?;
        if mode.is_control() {
            sabotage::unpair(&standby).await?;
            standby.restart().await?;
        }
        let [before, during, after] = ["before", "during", "after"].map(|when| alarms(when, 20));

        traffic::hold_deliveries(rig).await?;
        let mut accepted = give(&primary, &before).await?;
        give(&standby, &before).await?;
        rig.historian().heal().await?;
        traffic::all_drained(rig).await?;

        for event in during.chunks(1) {
            accepted.extend(tokio::try_join!(give(&primary, event), give(&standby, event))?.0);
        }
        accepted.extend(give(&primary, &after).await?);
        traffic::all_drained(rig).await?;

        give(&standby, &after).await?;
        give(&primary, &after).await?;
        traffic::all_drained(rig).await?;
        Deliveries::of(rig, accepted).await
    }

    fn judge(deliveries: &Deliveries) -> Judgement {
        deliveries.all_arrived_once()?;
        Ok(format!("{} events, each given to both nodes, arrived once", deliveries.accepted.len()))
    }
}
