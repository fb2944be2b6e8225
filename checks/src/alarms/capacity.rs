use localdb_rig::{A1, A2, B1, HISTORIAN, Intake, Node, Plan, Result, Rig};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::{ALL_ARRIVE, Deliveries};
use crate::scenario::traffic::{self, alarms};
use crate::verdict::{Judgement, require};

const REFUSES: &str = "a full queue refuses aloud, and no sooner";
const EVICTS_OLDEST: &str = "evict_oldest takes every alarm and keeps the newest";
const COUNTS: &str = "evict_oldest counts what it drops";

const CAPACITY: usize = 20;
const OFFERED: usize = 30;
const WHEN_FULL: &str = "alarm_historian.when_full";

pub struct Capacity;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    refusing: Overflow,
    evicting: Overflow,
    evicted_by_its_count: u64,
}

#[derive(Serialize, Deserialize)]
struct Overflow {
    deliveries: Deliveries,
    loud_refusals: usize,
}

impl Check for Capacity {
    const NAME: &str = "capacity";
    const PROMISE: &str =
        "A full queue refuses aloud and keeps what it accepted. `evict_oldest` counts what it drops.";
    const METHOD: &str = "With the historian down and room for 20, offers 30 alarms one by one to site-a's Primary, \
        and 30 to a site-b node with `evict_oldest`, which is then killed and started. Once the historian is back, \
        compares its record with the answers, and the evicted count with what is missing.";
    const CONTROL: Control = Control { sabotage: "site-a is set to `evict_oldest` too.", breaks: ALL_ARRIVE };

    type Evidence = Evidence;

    fn plan(mode: Mode) -> Plan {
        let plan = Plan::new([A1, A2, B1, HISTORIAN])
            .unset_all("central")
            .set_all("alarm_historian.capacity", CAPACITY);
        match mode {
            Mode::Check => plan.set(B1, WHEN_FULL, "evict_oldest"),
            Mode::Control => plan.set_all(WHEN_FULL, "evict_oldest"),
        }
    }

    async fn scenario(rig: &Rig, _: Mode) -> Result<Evidence> {
        let ((primary, _), evictor) = (rig.primary_and_standby().await?, rig.node(B1));
        rig.historian().down().await?;
        let (mut refusing, mut evicting) = tokio::try_join!(overfill(&primary), overfill(&evictor))?;
        evictor.kill().await?;

        rig.historian().heal().await?;
        evictor.start().await?;
        traffic::all_drained(rig).await?;
        let arrived = rig.historian().deliveries().await?;
        (evicting.deliveries.arrived, refusing.deliveries.arrived) =
            arrived.into_iter().partition(|delivery| delivery.sender == evictor.name());
        Ok(Evidence { refusing, evicting, evicted_by_its_count: evictor.status().await?.alarms.evicted })
    }

    fn judge(Evidence { refusing, evicting, evicted_by_its_count: counted }: &Evidence) -> Judgement {
        refusing.deliveries.all_arrived_once()?;
        let (kept, refused) = (refusing.deliveries.accepted.len(), refusing.loud_refusals);
        let as_promised = (kept, refused) == (CAPACITY, OFFERED - CAPACITY);
        require!(
            as_promised,
            REFUSES,
            "of {OFFERED}, it accepted {kept} and refused {refused} as queue_full"
        );

        let Deliveries { accepted, arrived } = &evicting.deliveries;
        require!(accepted.len() == OFFERED, EVICTS_OLDEST, "it accepted {} of {OFFERED}", accepted.len());
        let (oldest, newest) = accepted.split_at(OFFERED - CAPACITY);
        let only_the_newest =
            Deliveries { accepted: newest.to_vec(), arrived: arrived.clone() }.all_arrived_once();
        require!(
            only_the_newest.is_ok(),
            EVICTS_OLDEST,
            "the {} that arrived are not the newest {CAPACITY}",
            arrived.len()
        );
        require!(
            *counted == oldest.len() as u64,
            COUNTS,
            "it dropped {} and counted {counted}",
            oldest.len()
        );
        Ok(format!(
            "accepted and delivered {kept}, refused {refused}; evict_oldest dropped and counted {counted}"
        ))
    }
}

async fn overfill(node: &Node) -> Result<Overflow> {
    let (mut accepted, mut loud_refusals) = (Vec::new(), 0);
    for event in alarms(node.name(), OFFERED as u64).chunks(1) {
        match node.send_alarms(event).await? {
            Intake::Accepted(_) => accepted.push(event[0].to_string()),
            Intake::Refused { status: 503, body } if body.contains("queue_full") => loud_refusals += 1,
            Intake::Refused { .. } | Intake::Unknown(_) => {}
        }
    }
    Ok(Overflow { deliveries: Deliveries { accepted, arrived: Vec::new() }, loud_refusals })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::deliveries;
    use crate::verdict::broken;

    fn judge(loud_refusals: usize, first_kept: usize, evicted_by_its_count: u64) -> Judgement {
        let offered = Vec::from_iter(0..OFFERED as u64);
        let kept = &offered[first_kept..][..CAPACITY];
        let refusing =
            Overflow { deliveries: deliveries(&offered[..CAPACITY], &offered[..CAPACITY]), loud_refusals };
        let evicting = Overflow { deliveries: deliveries(&offered, kept), loud_refusals: 0 };
        Capacity::judge(&Evidence { refusing, evicting, evicted_by_its_count })
    }

    #[test]
    fn every_alarm_that_is_not_delivered_was_refused_aloud_or_counted() {
        assert!(judge(10, 10, 10).is_ok());
        assert_eq!(broken(judge(9, 10, 10)), REFUSES);
        assert_eq!(broken(judge(10, 0, 10)), EVICTS_OLDEST);
        assert_eq!(broken(judge(10, 10, 0)), COUNTS);
    }
}
