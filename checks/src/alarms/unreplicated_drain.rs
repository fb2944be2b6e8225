use localdb_rig::{B1, HISTORIAN, Plan, Result, Rig};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::{ALL_ARRIVE, Deliveries};
use crate::scenario::sabotage;
use crate::scenario::traffic::{self, ROLE_TTL, alarms};
use crate::verdict::{Judgement, premise};

const ROLES: [&str; 4] = ["primary", "secondary", "detached", "unknown"];

pub struct UnreplicatedDrain;

/// All that had been accepted and had arrived by the end of each role.
#[derive(Serialize, Deserialize)]
pub struct Evidence(Vec<(String, Deliveries)>);

impl Check for UnreplicatedDrain {
    const NAME: &str = "unreplicated_drain";
    const PROMISE: &str = "A site-b node drains its own queue whatever its role.";
    const METHOD: &str = "For each role in turn, in external mode: fills the node's queue while the historian holds \
        its answer, gives the node the role, and drops the held call, so that the node must send anew in that role.";
    const CONTROL: Control = Control {
        sabotage: "The node is given a sync port, which makes its queue a replicated one.",
        breaks: ALL_ARRIVE,
    };

    type Evidence = Evidence;

    fn plan(mode: Mode) -> Plan {
        let plan = Plan::new([B1, HISTORIAN]).unset_all("central").set_all("redundancy.mode", "external");
        match mode {
            Mode::Check => plan,
            Mode::Control => sabotage::listen(plan, B1),
        }
    }

    async fn scenario(rig: &Rig, _: Mode) -> Result<Evidence> {
        let node = rig.node(B1);
        let (mut accepted, mut roles) = (Vec::new(), Vec::new());
        for role in ROLES {
            traffic::hold_deliveries(rig).await?;
            node.set_role("primary", ROLE_TTL).await?;
            accepted.extend(traffic::give(&node, &alarms(role, 10)).await?);
            rig.historian().wait_until_bitten(1).await?;

            node.set_role(role, ROLE_TTL).await?;
            rig.historian().heal().await?;
            traffic::drained_or_gated(&node).await?;
            roles.push((role.to_owned(), Deliveries::of(rig, accepted.clone()).await?));
        }
        Ok(Evidence(roles))
    }

    fn judge(Evidence(roles): &Evidence) -> Judgement {
        premise!(roles.iter().map(|(role, _)| role).eq(ROLES), "not every role was tried");
        roles.iter().try_for_each(|(_, deliveries)| deliveries.all_arrived_once())?;
        Ok(format!("drained {} alarms in each role: {}", roles[0].1.accepted.len(), ROLES.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::deliveries;
    use crate::verdict::broken;

    #[test]
    fn alarms_that_arrive_only_under_a_later_role_fail() {
        let mut evidence = Evidence(ROLES.map(|role| (role.into(), deliveries(&[1], &[1]))).into());
        assert!(UnreplicatedDrain::judge(&evidence).is_ok());
        evidence.0[1].1.arrived.clear();
        assert_eq!(broken(UnreplicatedDrain::judge(&evidence)), ALL_ARRIVE);
    }
}
