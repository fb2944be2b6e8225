use localdb_rig::{A1, A2, HISTORIAN, Plan, Result, Rig, Service};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::Deliveries;
use crate::scenario::sabotage;
use crate::scenario::traffic::{self, alarms};
use crate::verdict::{Judgement, require};

const ONLY_PRIMARY: &str = "only the Primary sends";
const EMPTIES: &str = "the standby's copy empties";
const SAYS_SO: &str = "the standby reports not_primary and logs that once";

pub struct PrimaryOnlyDrain;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    primary: Service,
    deliveries: Deliveries,
    left_on_standby: usize,
    standby_drain_state: String,
    standby_gate_lines: usize,
}

impl Check for PrimaryOnlyDrain {
    const NAME: &str = "primary_only_drain";
    const PROMISE: &str = "On a healthy pair each alarm arrives exactly once, in order, from the Primary. The \
        standby's copy empties, and it reports `not_primary` and logs that once.";
    const METHOD: &str = "Gives 300 alarms to the Primary and 300 to the standby, in turns of 30. Compares the \
        historian's record with what was sent, and reads the standby's file, status and log.";
    const CONTROL: Control = Control {
        sabotage: "Replication is turned off on the standby, which opens its gate.",
        breaks: ONLY_PRIMARY,
    };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, HISTORIAN]).unset_all("central")
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let (primary, standby) = rig.primary_and_standby().await?;
        if mode.is_control() {
            sabotage::unpair(&standby).await?;
            standby.restart().await?;
        }
        let mut accepted = Vec::new();
        for (pumps, valves) in alarms("pump", 300).chunks(30).zip(alarms("valve", 300).chunks(30)) {
            accepted.extend(traffic::give(&primary, pumps).await?);
            accepted.extend(traffic::give(&standby, valves).await?);
        }
        let left_on_standby = traffic::drained(&standby).await?.alarms.len();
        traffic::drained(&primary).await?;
        Ok(Evidence {
            primary: primary.service(),
            deliveries: Deliveries::of(rig, accepted).await?,
            left_on_standby,
            standby_drain_state: standby.status().await?.alarms.drain_state,
            standby_gate_lines: lines_since_gate_closed(&standby.logs().await?),
        })
    }

    fn judge(evidence: &Evidence) -> Judgement {
        let Evidence { primary, deliveries, left_on_standby, standby_drain_state, standby_gate_lines } =
            evidence;
        let from_elsewhere = deliveries.arrived.len() - deliveries.payloads_from(*primary).len();
        require!(from_elsewhere == 0, ONLY_PRIMARY, "{from_elsewhere} alarms did not come from {primary}");
        deliveries.all_arrived_once()?;
        deliveries.arrived_in_order()?;

        require!(*left_on_standby == 0, EMPTIES, "it still has {left_on_standby} rows");
        require!(standby_drain_state == "not_primary", SAYS_SO, "it reports {standby_drain_state}");
        require!(*standby_gate_lines == 1, SAYS_SO, "it logged that {standby_gate_lines} times");
        Ok(format!("{} alarms arrived once and in order, all from {primary}", deliveries.arrived.len()))
    }
}

/// The gate is logged once per change, and may change more than once while the two nodes first meet.
fn lines_since_gate_closed(log: &str) -> usize {
    let about_the_gate =
        log.lines().rev().filter(|line| line.contains("alarm drain") || line.contains("not_primary"));
    about_the_gate.take_while(|line| line.contains("not_primary")).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::deliveries;
    use crate::verdict::broken;

    fn sound() -> Evidence {
        Evidence {
            primary: A1,
            deliveries: deliveries(&[1, 2], &[1, 2]),
            left_on_standby: 0,
            standby_drain_state: "not_primary".into(),
            standby_gate_lines: 1,
        }
    }

    #[test]
    fn a_line_for_each_change_of_the_gate_is_not_a_repeat() {
        let (closed, undecided) = ("alarm drain paused: not_primary\n", "alarm drain paused: role_unknown\n");
        assert_eq!(lines_since_gate_closed(&[closed, undecided, closed].concat()), 1);
        assert_eq!(lines_since_gate_closed(&[closed, "sync: connected\n", closed].concat()), 2);
    }

    #[test]
    fn the_standby_must_be_empty_and_neither_silent_nor_noisy() {
        let judge = |evidence| PrimaryOnlyDrain::judge(&evidence);
        assert!(judge(sound()).is_ok());
        assert_eq!(broken(judge(Evidence { left_on_standby: 1, ..sound() })), EMPTIES);
        assert_eq!(broken(judge(Evidence { standby_gate_lines: 0, ..sound() })), SAYS_SO);
        assert_eq!(broken(judge(Evidence { standby_gate_lines: 2, ..sound() })), SAYS_SO);
    }
}
