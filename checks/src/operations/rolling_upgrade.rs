use std::cell::{Cell, RefCell};
use std::time::Duration;

use localdb_rig::{
    A1, A2, HISTORIAN, Intake, Node, NodeSource, PATIENCE, Plan, Published, Result, Rig, SQL, alarm,
    wait_until,
};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Input, Mode};
use crate::evidence::boot::Boot;
use crate::evidence::deliveries::{ALL_ARRIVE, Deliveries};
use crate::evidence::replica::Copies;
use crate::scenario::pair::{self, PAIR};
use crate::scenario::traffic::{self, SMALL, alarms};
use crate::verdict::{Judgement, premise};

const KEEPS_CACHE: &str = "the new build boots what the previous one cached";

const LOAD_PERIOD: Duration = Duration::from_millis(50);

pub struct RollingUpgrade;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    published: Published,
    /// How many alarms were accepted while each node was being upgraded.
    accepted_meanwhile: Vec<usize>,
    boots: Vec<Boot>,
    deliveries: Deliveries,
    in_the_end: Copies,
}

impl Check for RollingUpgrade {
    const NAME: &str = "rolling_upgrade";
    const PROMISE: &str =
        "A pair that runs the previous build is upgraded one node at a time, under load, and loses nothing.";
    const METHOD: &str = "The previous build caches a deployment and buffers alarms while the historian holds its \
        answer, and SQL is stopped. With alarms still coming, the standby is upgraded, the mixed pair must connect, \
        and then the Primary is upgraded. The new build must boot the cached artifact and deliver every alarm.";
    const CONTROL: Control =
        Control { sabotage: "Both data folders are wiped after the upgrade.", breaks: ALL_ARRIVE };
    const INPUT: Option<Input> = Some(Input::PreviousBuild);

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, SQL, HISTORIAN]).stopped(A1).stopped(A2)
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let build = rig.inputs().node;
        for node in rig.nodes() {
            node.switch_to(&rig.inputs().previous_node.unwrap_or(build.clone())).await?;
        }
        rig.start(PAIR).await?;
        let (primary, standby) = rig.primary_and_standby().await?;
        let published = traffic::deploy(rig, A1, SMALL).await?;
        traffic::hold_deliveries(rig).await?;
        let accepted = RefCell::new(traffic::give(&primary, &alarms("before", 200)).await?);
        pair::settled(rig).await?;
        rig.stop([SQL]).await?;

        let upgraded = Cell::new(false);
        let upgrades = async {
            let mut accepted_meanwhile = Vec::new();
            for node in [&standby, &primary] {
                let before = accepted.borrow().len();
                upgrade(rig, node, &build, &accepted).await?;
                accepted_meanwhile.push(accepted.borrow().len() - before);
            }
            upgraded.set(true);
            Ok(accepted_meanwhile)
        };
        let (accepted_meanwhile, ()) = tokio::try_join!(upgrades, load(rig, &accepted, &upgraded))?;
        let boots = vec![Boot::of(&standby).await?, Boot::of(&primary).await?];

        if mode.is_control() {
            rig.stop(PAIR).await?;
            tokio::try_join!(primary.wipe(), standby.wipe())?;
            rig.start(PAIR).await?;
        }
        rig.historian().heal().await?;
        traffic::all_drained(rig).await?;
        let (in_the_end, deliveries) =
            (pair::settled(rig).await?, Deliveries::of(rig, accepted.take()).await?);
        Ok(Evidence { published, accepted_meanwhile, boots, deliveries, in_the_end })
    }

    fn judge(
        Evidence { published, accepted_meanwhile, boots, deliveries, in_the_end }: &Evidence,
    ) -> Judgement {
        premise!(
            accepted_meanwhile.iter().filter(|count| **count > 0).count() == 2,
            "an upgrade met no load"
        );
        deliveries.all_arrived()?;
        boots.iter().try_for_each(|boot| boot.runs(published, "running_from_cache", KEEPS_CACHE))?;
        in_the_end.both_hold(published, KEEPS_CACHE)?;
        in_the_end.are_identical()?;
        Ok(format!(
            "all {} alarms arrived, {} of them accepted in mid-upgrade; both nodes booted {:.12} from the cache",
            deliveries.accepted.len(),
            accepted_meanwhile.iter().sum::<usize>(),
            published.sha256
        ))
    }
}

async fn upgrade(rig: &Rig, node: &Node, build: &NodeSource, accepted: &RefCell<Vec<String>>) -> Result<()> {
    node.stop().await?;
    let before = accepted.borrow().len();
    node.switch_to(build).await?;
    // A send to a container that has just gone can hang for longer than a whole upgrade takes.
    let count = || std::future::ready(Ok(accepted.borrow().len()));
    wait_until("the other node takes an alarm meanwhile", PATIENCE, count, |&count| count > before).await?;
    node.start().await?;
    rig.primary_and_standby().await.map(drop)
}

/// Gives each alarm to one node, and to the other if that one does not take it, as a sender would.
async fn load(rig: &Rig, accepted: &RefCell<Vec<String>>, ended: &Cell<bool>) -> Result<()> {
    let (mut pace, mut turns) = (tokio::time::interval(LOAD_PERIOD), PAIR.into_iter().cycle());
    pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for sequence in (0..).take_while(|_| !ended.get()) {
        pace.tick().await;
        let events = &[alarm("during", sequence)];
        let offer = || {
            let node = rig.node(turns.next().unwrap_or(A1));
            async move { node.send_alarms(events).await }
        };
        wait_until("a node takes an alarm", PATIENCE, offer, |intake| matches!(intake, Intake::Accepted(_)))
            .await?;
        accepted.borrow_mut().push(events[0].to_string());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{boot, copies, deliveries, published};
    use crate::verdict::{broken, is_inconclusive};

    fn judge(accepted_meanwhile: [usize; 2], state: &str) -> Judgement {
        RollingUpgrade::judge(&Evidence {
            published: published(1),
            accepted_meanwhile: accepted_meanwhile.into(),
            boots: vec![boot(state, &published(1))],
            deliveries: deliveries(&[1, 2], &[1, 2]),
            in_the_end: copies(&[1]),
        })
    }

    #[test]
    fn both_upgrades_need_load_and_the_cache_must_survive_them() {
        assert!(judge([1, 1], "running_from_cache").is_ok());
        assert!(is_inconclusive(judge([2, 0], "running_from_cache")));
        assert_eq!(broken(judge([1, 1], "stale")), KEEPS_CACHE);
    }
}
