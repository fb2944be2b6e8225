use localdb_rig::{A1, A2, HISTORIAN, Plan, Result, Rig};
use serde::{Deserialize, Serialize};

use super::reunion::{Apart, BOTH_KEEP_ALL};
use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::Deliveries;
use crate::evidence::replica::Copies;
use crate::scenario::{pair, traffic};
use crate::verdict::{Judgement, require};

const ONE_PRIMARY: &str = "one Primary remains";

pub struct PartitionHeal;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    partitions: Vec<Partition>,
    deliveries: Deliveries,
}

#[derive(Serialize, Deserialize)]
struct Partition {
    apart: Apart,
    healed: Copies,
    roles: Vec<String>,
}

impl Check for PartitionHeal {
    const NAME: &str = "partition_heal";
    const PROMISE: &str = "When both nodes write across a silent partition, or a one-way one, everything survives \
        and one Primary remains.";
    const METHOD: &str = "With deliveries held, silences the pair's link until both nodes are Primary, and gives each \
        its own alarms. After healing, both files must have them all, and the historian then gets them. Repeats \
        this with only the Primary's direction silenced.";
    const CONTROL: Control =
        Control { sabotage: "One node is wiped before the silent partition heals.", breaks: BOTH_KEEP_ALL };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, HISTORIAN]).unset_all("central").set_all("redundancy.failover_after", "3s")
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let mut partitions = vec![partition(rig, false, mode).await?];
        if !mode.is_control() {
            partitions.push(partition(rig, true, mode).await?);
        }
        let accepted = partitions.iter().flat_map(|partition| partition.apart.accepted.clone()).collect();
        Ok(Evidence { partitions, deliveries: Deliveries::of(rig, accepted).await? })
    }

    fn judge(Evidence { partitions, deliveries }: &Evidence) -> Judgement {
        for Partition { apart, healed, roles } in partitions {
            apart.merged_into(healed, &[])?;
            let primaries = roles.iter().filter(|role| *role == "primary").count();
            require!(primaries == 1, ONE_PRIMARY, "the roles are {roles:?}");
        }
        deliveries.all_arrived()?;
        Ok(format!(
            "all {} alarms survived {} partitions and arrived; one Primary after each",
            deliveries.accepted.len(),
            partitions.len()
        ))
    }
}

async fn partition(rig: &Rig, one_way: bool, mode: Mode) -> Result<Partition> {
    let (primary, standby) = rig.primary_and_standby().await?;
    traffic::hold_deliveries(rig).await?;
    let link = rig.link(primary.service(), standby.service());
    if one_way {
        link.one_way().await?
    } else {
        link.black_hole().await?
    }
    link.wait_until_bitten().await?;

    let apart = Apart::write(rig, if one_way { "valve" } else { "pump" }, [40, 40]).await?;
    for node in [&primary, &standby] {
        node.wait_until("it stands alone", |status| status.role == "primary" && !status.sync.connected)
            .await?;
    }
    if mode.is_control() {
        standby.stop().await?;
        standby.wipe().await?;
        link.reset().await?;
        standby.start().await?;
    }

    link.heal().await?;
    let healed = pair::settled(rig).await?;
    rig.historian().heal().await?;
    traffic::all_drained(rig).await?;
    let roles = vec![primary.status().await?.role, standby.status().await?.role];
    Ok(Partition { apart, healed, roles })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{buffering, deliveries};
    use crate::faults::reunion::tests::apart;
    use crate::verdict::broken;

    fn judge(roles: [&str; 2]) -> Judgement {
        let partition =
            Partition { apart: apart(), healed: buffering(&[1, 2]), roles: roles.map(String::from).into() };
        PartitionHeal::judge(&Evidence {
            partitions: vec![partition],
            deliveries: deliveries(&[1, 2], &[1, 2]),
        })
    }

    #[test]
    fn two_primaries_fail_and_so_does_none() {
        assert!(judge(["secondary", "primary"]).is_ok());
        assert_eq!(broken(judge(["primary", "primary"])), ONE_PRIMARY);
        assert_eq!(broken(judge(["unknown", "secondary"])), ONE_PRIMARY);
    }
}
