use indicatif::HumanBytes;
use localdb_rig::{A1, A2, MIB, Plan, Published, Result, Rig, SITE_A, SQL};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Input, Mode};
use crate::evidence::replica::{Copies, IDENTICAL};
use crate::scenario::{pair, sabotage, traffic};
use crate::verdict::{Judgement, premise, require};

const INTACT: &str = "both nodes hold the artifact that was published";
const ORIGIN: &str = "a replicated row keeps its origin";

pub struct Convergence;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    epochs: [String; 2],
    stored_by_one: Published,
    after_one: Copies,
    stored_by_both: Published,
    apart: Copies,
    after_both: Copies,
}

impl Check for Convergence {
    const NAME: &str = "convergence";
    const PROMISE: &str = "An artifact of several MiB that one node caches is byte-identical on the other, \
        with the same HLC and origin, and so is one that both cache.";
    const METHOD: &str = "Publishes 3 MiB while only site-a-1 can reach central. Then cuts the pair's link, lets \
        both cache a second artifact, and heals it. Each time, compares every row and version in copies of the two \
        files, and hashes the chunks against what was published.";
    const CONTROL: Control = Control {
        sabotage: "site-a-2 is stopped, and one chunk in its file is overwritten.",
        breaks: IDENTICAL,
    };
    const INPUT: Option<Input> = Some(Input::Artifact);

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, SQL])
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        rig.link(A2, SQL).reset().await?;
        let stored_by_one = traffic::deploy(rig, A1, 3 * MIB).await?;
        let after_one = pair::settled(rig).await?;

        rig.stop([A2]).await?;
        rig.link(A1, A2).reset().await?;
        rig.link(A2, SQL).heal().await?;
        let stored_by_both = rig.central().publish(SITE_A, traffic::their_artifact_or(rig, 3 * MIB)).await?;
        rig.start([A2]).await?;
        for node in rig.nodes() {
            node.wait_until_cached(&stored_by_both).await?;
        }
        let epochs = pair::sync_statuses(rig).await?.map(|sync| sync.epoch);
        let apart = pair::copies(rig).await?;

        rig.link(A1, A2).heal().await?;
        let mut after_both = pair::settled(rig).await?;
        if mode.is_control() {
            // Last, since a node that starts with a damaged chunk mends it from central.
            rig.stop([A2]).await?;
            sabotage::damage_chunk(&rig.node(A2), &stored_by_both).await?;
            after_both = pair::copies(rig).await?;
        }
        Ok(Evidence { epochs, stored_by_one, after_one, stored_by_both, apart, after_both })
    }

    fn judge(evidence: &Evidence) -> Judgement {
        let Evidence { epochs, stored_by_one, after_one, stored_by_both, apart, after_both } = evidence;
        after_one.are_identical()?;
        after_one.both_hold(stored_by_one, INTACT)?;
        require!(
            after_one.0[1].has_from(stored_by_one, &epochs[0]),
            ORIGIN,
            "not every row is from {}",
            epochs[0]
        );

        let each_stored_its_own =
            apart.0.iter().zip(epochs).all(|(copy, epoch)| copy.has_from(stored_by_both, epoch));
        premise!(each_stored_its_own, "the second artifact was not stored by each node on its own");
        after_both.are_identical()?;
        after_both.both_hold(stored_by_both, INTACT)?;
        Ok(format!(
            "{} cached by one node, then {} by both; {} rows identical in value, HLC and origin",
            HumanBytes(stored_by_one.size_bytes as u64),
            HumanBytes(stored_by_both.size_bytes as u64),
            after_both.0[0].row_count()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{EPOCH, copies, published};
    use crate::verdict::{broken, is_inconclusive};

    fn evidence(epochs: [&str; 2]) -> Evidence {
        Evidence {
            epochs: epochs.map(String::from),
            stored_by_one: published(1),
            after_one: copies(&[1]),
            stored_by_both: published(2),
            apart: copies(&[1, 2]),
            after_both: copies(&[1, 2]),
        }
    }

    #[test]
    fn both_sizes_are_given_in_the_same_way() {
        let mut evidence = evidence([EPOCH, EPOCH]);
        (evidence.stored_by_one.size_bytes, evidence.stored_by_both.size_bytes) = (3 * MIB, 40 * MIB);
        let result = Convergence::judge(&evidence).unwrap();
        assert!(result.starts_with("3.00 MiB cached by one node, then 40.00 MiB by both"), "{result}");
    }

    #[test]
    fn equal_copies_are_not_enough() {
        assert!(Convergence::judge(&evidence([EPOCH, EPOCH])).is_ok());
        assert_eq!(
            broken(Convergence::judge(&Evidence { after_both: copies(&[1]), ..evidence([EPOCH, EPOCH]) })),
            INTACT
        );
        assert_eq!(broken(Convergence::judge(&evidence(["other", EPOCH]))), ORIGIN);
        assert!(is_inconclusive(Convergence::judge(&evidence([EPOCH, "other"]))));
    }
}
