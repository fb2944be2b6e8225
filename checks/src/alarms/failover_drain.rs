use std::collections::BTreeSet;

use localdb_rig::{A1, A2, Behaviour, HISTORIAN, Plan, Result, Rig};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::{Deliveries, label};
use crate::evidence::replica::Replica;
use crate::scenario::traffic::{self, alarms};
use crate::scenario::{pair, sabotage};
use crate::verdict::{Judgement, premise, require};

const FEW_DUPLICATES: &str = "the survivor sends only alarms whose ack had not replicated, and those once";
const NO_RESEND: &str = "the returning node sends nothing again";

pub struct FailoverDrain;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    survivor_before_kill: Replica,
    taken_over: Deliveries,
    sent_after_return: usize,
}

impl Check for FailoverDrain {
    const NAME: &str = "failover_drain";
    const PROMISE: &str = "When the Primary is killed in mid-drain every replicated alarm arrives, the only \
        duplicates are those whose ack had not replicated, and the returning node sends nothing again.";
    const METHOD: &str = "Of 300 alarms the historian acknowledges one batch, and stores the next but hangs up. Then \
        the Primary is killed. What the standby sends is compared with what its file held before the kill. The \
        killed node returns with its stale queue.";
    const CONTROL: Control =
        Control { sabotage: "The killed node returns with replication off.", breaks: NO_RESEND };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, HISTORIAN]).unset_all("central")
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let (primary, standby) = rig.primary_and_standby().await?;
        let historian = rig.historian();
        historian.behave(Behaviour::AcceptThenHang { events: 1 }).await?;
        let accepted = traffic::give(&primary, &alarms("pump", 300)).await?;
        historian.wait_until_bitten(1).await?;
        pair::settled(rig).await?;
        let survivor_before_kill = Replica::of(&standby).await?;

        historian.behave(Behaviour::AcceptThenHangUp).await?;
        historian.wait_until_bitten(1).await?;
        primary.kill().await?;
        historian.heal().await?;
        traffic::drained(&standby).await?;
        let taken_over = Deliveries::of(rig, accepted).await?;

        if mode.is_control() {
            sabotage::unpair(&primary).await?;
        }
        primary.start().await?;
        traffic::drained(&primary).await?;
        let sent_after_return = historian.deliveries().await?.len() - taken_over.arrived.len();
        Ok(Evidence { survivor_before_kill, taken_over, sent_after_return })
    }

    fn judge(
        Evidence { survivor_before_kill: survivor, taken_over, sent_after_return }: &Evidence,
    ) -> Judgement {
        let (mut owed, total): (BTreeSet<_>, _) = (survivor.pending_alarms(), taken_over.accepted.len());
        premise!(
            (1..total).contains(&owed.len()),
            "the kill was not in mid-drain: {} of {total} pending",
            owed.len()
        );
        taken_over.all_arrived()?;

        let repeated: Vec<_> = taken_over.counts().into_iter().filter(|(_, count)| *count > 1).collect();
        for (payload, _) in &repeated {
            require!(owed.contains(payload), FEW_DUPLICATES, "{} came again after its ack", label(payload));
        }
        // A send that the historian cut short may rightly be made again.
        let sent =
            taken_over.arrived.iter().filter(|sent| sent.sender == survivor.node.name() && sent.acknowledged);
        for sent in sent.clone() {
            require!(
                owed.remove(sent.payload.as_str()),
                FEW_DUPLICATES,
                "it repeated {}",
                label(&sent.payload)
            );
        }
        require!(
            *sent_after_return == 0,
            NO_RESEND,
            "{sent_after_return} more alarms arrived after it returned"
        );
        Ok(format!(
            "all {total} arrived, {} from the survivor; {} unacknowledged ones repeated; none after the return",
            sent.count(),
            repeated.len()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{arrivals, buffering, payloads};
    use crate::verdict::{broken, is_inconclusive};

    /// Of alarms 1 to 3, the Primary had sent 1 and 2 when it died.
    fn judge(pending_on_survivor: &[u64], sent_by_survivor: &[u64]) -> Judgement {
        let [_, survivor_before_kill] = buffering(pending_on_survivor).0;
        let arrived = [arrivals(A1, &[1, 2]), arrivals(A2, sent_by_survivor)].concat();
        let taken_over = Deliveries { accepted: payloads(&[1, 2, 3]), arrived };
        FailoverDrain::judge(&Evidence { survivor_before_kill, taken_over, sent_after_return: 0 })
    }

    #[test]
    fn only_an_alarm_whose_ack_had_not_replicated_may_come_again() {
        assert!(judge(&[2, 3], &[2, 3]).is_ok());
        assert_eq!(broken(judge(&[2, 3], &[1, 2, 3])), FEW_DUPLICATES);
        assert_eq!(broken(judge(&[2, 3], &[2, 3, 3])), FEW_DUPLICATES);
    }

    #[test]
    fn a_kill_before_or_after_the_drain_proves_nothing() {
        assert!(is_inconclusive(judge(&[1, 2, 3], &[1, 2, 3])));
        assert!(is_inconclusive(judge(&[], &[])));
    }
}
