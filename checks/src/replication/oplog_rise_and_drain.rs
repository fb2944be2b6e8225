use localdb_rig::{A1, A2, Health, Plan, Published, Result, Rig, SQL};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::replica::Copies;
use crate::scenario::traffic::{self, SMALL};
use crate::scenario::{pair, sabotage};
use crate::verdict::{Judgement, premise, require};

const RISES: &str = "the backlog rises with each deployment while the peer is cut off";
const DEGRADES: &str = "health degrades while the peer is cut off";
const DRAINS: &str = "the backlog is 0 once the link heals";
const CATCHES_UP: &str = "the peer gets what it missed";

pub struct OplogRiseAndDrain;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    missed: Published,
    /// After the cut, and after each deployment during it.
    backlogs_while_cut: Vec<u64>,
    health_while_cut: Health,
    while_cut: Copies,
    backlog_healed: u64,
    healed: Copies,
}

impl Check for OplogRiseAndDrain {
    const NAME: &str = "oplog_rise_and_drain";
    const PROMISE: &str = "With the transport killed the backlog rises and health degrades. After it heals the \
        backlog is 0 and the copies are equal.";
    const METHOD: &str = "Resets every connection between the nodes and publishes two deployments to site-a-1 \
        alone, waiting for its backlog to rise with each. Confirms that the peer's file lacks them, heals the \
        link, and compares the files.";
    const CONTROL: Control =
        Control { sabotage: "site-a-2 is given a wrong key before the link heals.", breaks: DRAINS };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, SQL]).unset(A2, "central")
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let (writer, link) = (rig.node(A1), rig.link(A1, A2));
        writer.wait_until_connected().await?;
        link.reset().await?;
        let cut = writer.wait_until("it has lost its peer", |status| !status.sync.connected).await?;

        traffic::deploy(rig, A1, SMALL).await?;
        let risen = writer.wait_until("the backlog rises", |now| now.sync.backlog > cut.sync.backlog).await?;
        let missed = traffic::deploy(rig, A1, SMALL).await?;
        let peak =
            writer.wait_until("the backlog rises again", |now| now.sync.backlog > risen.sync.backlog).await?;
        let health_while_cut = writer.health().await?;
        let while_cut = pair::copies(rig).await?;

        if mode.is_control() {
            sabotage::lock_out(&rig.node(A2)).await?;
        }
        link.heal().await?;
        let healed = pair::settled(rig).await?;
        let backlog_healed = writer.status().await?.sync.backlog;
        let backlogs_while_cut = [cut, risen, peak].map(|status| status.sync.backlog).into();
        Ok(Evidence { missed, backlogs_while_cut, health_while_cut, while_cut, backlog_healed, healed })
    }

    fn judge(evidence: &Evidence) -> Judgement {
        let Evidence {
            missed,
            backlogs_while_cut,
            health_while_cut: health,
            while_cut,
            backlog_healed,
            healed,
        } = evidence;
        premise!(while_cut.0[1].versions_of(missed).is_empty(), "the deployment got past the cut");
        require!(
            backlogs_while_cut.is_sorted_by(|before, after| before < after),
            RISES,
            "it was {backlogs_while_cut:?}"
        );
        require!(
            health.status == "degraded" && health.has("peer_disconnected"),
            DEGRADES,
            "it was {health:?}"
        );

        require!(*backlog_healed == 0, DRAINS, "the backlog is {backlog_healed}");
        healed.both_hold(missed, CATCHES_UP)?;
        healed.are_identical()?;
        Ok(format!(
            "backlog {backlogs_while_cut:?} and degraded while cut; then 0, with {} rows equal",
            healed.0[0].row_count()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{copies, health, published};
    use crate::verdict::{broken, is_inconclusive};

    fn sound() -> Evidence {
        Evidence {
            missed: published(2),
            backlogs_while_cut: vec![0, 4, 8],
            health_while_cut: health(&["peer_disconnected"]),
            while_cut: copies(&[]),
            backlog_healed: 0,
            healed: copies(&[1, 2]),
        }
    }

    #[test]
    fn the_cut_must_bite_show_in_health_and_lose_nothing() {
        let judge = |evidence| OplogRiseAndDrain::judge(&evidence);
        assert!(judge(sound()).is_ok());
        assert_eq!(broken(judge(Evidence { backlogs_while_cut: vec![0, 4, 4], ..sound() })), RISES);
        assert!(is_inconclusive(judge(Evidence { while_cut: copies(&[1, 2]), ..sound() })));
        assert_eq!(broken(judge(Evidence { health_while_cut: health(&[]), ..sound() })), DEGRADES);
        assert_eq!(broken(judge(Evidence { healed: copies(&[1]), ..sound() })), CATCHES_UP);
    }
}
