use localdb_rig::{A1, A2, HISTORIAN, Health, Plan, Result, Rig, Service};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::Deliveries;
use crate::scenario::pair;
use crate::scenario::traffic::{self, ROLE_TTL, alarms};
use crate::verdict::{Judgement, require};

const NOBODY_DRAINS: &str = "with no role snapshot neither node drains";
const SAYS_WHY: &str = "status and health say role_unknown";

pub struct RoleUnknown;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    sent_without_role: usize,
    /// Each node's drain state and health.
    without_role: Vec<(Service, String, Health)>,
    with_role: Deliveries,
}

impl Check for RoleUnknown {
    const NAME: &str = "role_unknown";
    const PROMISE: &str = "In external mode with no snapshot neither node drains, and health says why.";
    const METHOD: &str = "Gives alarms to each node and lets them replicate, with the historian ready to take them. \
        Then names a Primary, after which they must all arrive, which shows that only the role held them back.";
    const CONTROL: Control =
        Control { sabotage: "site-a-1 is told at once that it is Primary.", breaks: NOBODY_DRAINS };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, HISTORIAN]).unset_all("central").set_all("redundancy.mode", "external")
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let chosen = rig.node(A1);
        if mode.is_control() {
            chosen.set_role("primary", ROLE_TTL).await?;
            chosen.wait_until("its gate opens", |status| status.alarms.drain_state != "role_unknown").await?;
        }
        let mut accepted = Vec::new();
        for node in rig.nodes() {
            accepted.extend(traffic::give(&node, &alarms(node.name(), 20)).await?);
        }
        pair::settled(rig).await?;
        let mut without_role = Vec::new();
        for node in rig.nodes() {
            without_role.push((
                node.service(),
                traffic::drained_or_gated(&node).await?,
                node.health().await?,
            ));
        }
        let sent_without_role = rig.historian().deliveries().await?.len();

        chosen.set_role("primary", ROLE_TTL).await?;
        rig.node(A2).set_role("secondary", ROLE_TTL).await?;
        traffic::all_drained(rig).await?;
        Ok(Evidence { sent_without_role, without_role, with_role: Deliveries::of(rig, accepted).await? })
    }

    fn judge(Evidence { sent_without_role, without_role, with_role }: &Evidence) -> Judgement {
        require!(*sent_without_role == 0, NOBODY_DRAINS, "{sent_without_role} alarms arrived");
        for (node, drain_state, health) in without_role {
            require!(drain_state == "role_unknown", SAYS_WHY, "{node} reports {drain_state}");
            require!(
                health.status == "degraded" && health.has("role_unknown"),
                SAYS_WHY,
                "{node}: {health:?}"
            );
        }
        with_role.all_arrived_once()?;
        Ok(format!(
            "0 of {} sent, both degraded by role_unknown; all arrived once a Primary was named",
            with_role.accepted.len()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{deliveries, health};
    use crate::verdict::broken;

    #[test]
    fn holding_alarms_back_in_silence_fails() {
        let judge = |health| {
            let without_role = vec![(A1, "role_unknown".into(), health)];
            RoleUnknown::judge(&Evidence {
                sent_without_role: 0,
                without_role,
                with_role: deliveries(&[1], &[1]),
            })
        };
        assert!(judge(health(&["role_unknown"])).is_ok());
        assert_eq!(broken(judge(health(&[]))), SAYS_WHY);
        assert_eq!(broken(judge(health(&["peer_disconnected"]))), SAYS_WHY);
    }
}
