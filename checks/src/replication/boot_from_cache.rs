use localdb_rig::{A1, A2, MIB, Plan, Published, Result, Rig, SITE_A, SQL};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Input, Mode};
use crate::evidence::boot::Boot;
use crate::scenario::{pair, traffic};
use crate::verdict::{Judgement, require};

const BOOTS: &str = "the standby boots the cached artifact and says so";
const RECOVERS: &str = "the state is current again when central returns";

pub struct BootFromCache;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    published: Published,
    without_central: Boot,
    with_central: Boot,
}

impl Check for BootFromCache {
    const NAME: &str = "boot_from_cache";
    const PROMISE: &str = "With central SQL stopped, a standby that never fetched the deployment boots the right \
        artifact and says `running_from_cache`, which clears when SQL returns.";
    const METHOD: &str = "Cuts site-a-2 off from central, lets a deployment replicate to it, stops SQL and both \
        nodes, and starts site-a-2 alone. Hashes the artifact that it serves and the file that it writes. Then \
        starts SQL.";
    const CONTROL: Control =
        Control { sabotage: "The standby's volume is wiped before it boots.", breaks: BOOTS };
    const INPUT: Option<Input> = Some(Input::Artifact);

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, SQL])
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let standby = rig.node(A2);
        rig.link(A2, SQL).reset().await?;
        let published = rig.central().publish(SITE_A, traffic::their_artifact_or(rig, MIB)).await?;
        rig.node(A1).wait_until_cached(&published).await?;
        pair::settled(rig).await?;

        rig.stop([SQL, A1, A2]).await?;
        rig.link(A2, SQL).heal().await?;
        if mode.is_control() {
            standby.wipe().await?;
        }
        standby.start().await?;
        let without_central = Boot::of(&standby).await?;

        rig.start([SQL]).await?;
        standby.wait_until("it is current", |status| status.deployment.state == "current").await?;
        Ok(Evidence { published, without_central, with_central: Boot::of(&standby).await? })
    }

    fn judge(Evidence { published, without_central, with_central }: &Evidence) -> Judgement {
        without_central.runs(published, "running_from_cache", BOOTS)?;
        require!(without_central.health == "degraded", BOOTS, "its health is {}", without_central.health);
        with_central.runs(published, "current", RECOVERS)?;
        Ok(format!("booted {:.12} from its peer's copy; current once SQL returned", published.sha256))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{boot, published};
    use crate::verdict::broken;

    fn judge(without_central: &str, with_central: &str) -> Judgement {
        let published = published(1);
        let [without_central, with_central] =
            [without_central, with_central].map(|state| boot(state, &published));
        BootFromCache::judge(&Evidence { published, without_central, with_central })
    }

    #[test]
    fn the_state_must_tell_the_truth_both_times() {
        assert!(judge("running_from_cache", "current").is_ok());
        assert_eq!(broken(judge("current", "current")), BOOTS);
        assert_eq!(broken(judge("running_from_cache", "running_from_cache")), RECOVERS);
    }
}
