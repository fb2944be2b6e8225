use localdb_rig::{A1, A2, Plan, Published, Result, Rig, SQL, Status};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::replica::Copies;
use crate::scenario::pair::{self, PAIR};
use crate::scenario::traffic::{self, SMALL};
use crate::verdict::{Judgement, require};

const CLEAN_STOP: &str = "a node that is asked to stop exits 0";
const KEPT: &str = "both nodes still hold what they held before";
const REPLICATES: &str = "the pair replicates again";

pub struct PairRestart;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    exit_codes_when_stopped: [Option<i64>; 2],
    restarts: [Restart; 2],
}

#[derive(Serialize, Deserialize)]
struct Restart {
    cached_before: Published,
    back: Copies,
    cached_after: Published,
    replicating: Copies,
}

impl Check for PairRestart {
    const NAME: &str = "pair_restart";
    const PROMISE: &str =
        "Both nodes, stopped together and also killed together, come back clean, converged and replicating.";
    const METHOD: &str = "Ends both nodes with SIGTERM, and later with SIGKILL. Each time they start with no way to \
        central, so what they hold comes from their own files. Then a new deployment, which only site-a-1 can \
        fetch, must reach both.";
    const CONTROL: Control = Control { sabotage: "Both volumes are wiped after the kill.", breaks: KEPT };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, SQL]).unset(A2, "central")
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let first = traffic::deploy(rig, A1, SMALL).await?;
        pair::settled(rig).await?;

        rig.stop(PAIR).await?;
        let exit_codes_when_stopped = [rig.node(A1).exit_code().await?, rig.node(A2).exit_code().await?];
        let stopped = come_back(rig, first).await?;

        rig.kill(PAIR).await?;
        if mode.is_control() {
            rig.node(A1).wipe().await?;
            rig.node(A2).wipe().await?;
        }
        let killed = come_back(rig, stopped.cached_after.clone()).await?;
        Ok(Evidence { exit_codes_when_stopped, restarts: [stopped, killed] })
    }

    fn judge(Evidence { exit_codes_when_stopped: codes, restarts }: &Evidence) -> Judgement {
        require!(*codes == [Some(0); 2], CLEAN_STOP, "the exit codes were {codes:?}");
        for restart in restarts {
            restart.back.both_hold(&restart.cached_before, KEPT)?;
            restart.back.are_identical()?;
            restart.replicating.both_hold(&restart.cached_after, REPLICATES)?;
            restart.replicating.are_identical()?;
        }
        let rows = restarts[1].replicating.0[0].row_count();
        Ok(format!("healthy and replicating after a stop and after a kill; {rows} rows equal"))
    }
}

async fn come_back(rig: &Rig, cached_before: Published) -> Result<Restart> {
    rig.link(A1, SQL).reset().await?;
    rig.start(PAIR).await?;
    let back = pair::settled(rig).await?;

    rig.link(A1, SQL).heal().await?;
    let cached_after = traffic::deploy(rig, A1, SMALL).await?;
    rig.node(A1).wait_until("it is healthy", |status| status.health.status == "healthy").await?;
    // With no central, site-a-2 rightly says that it runs from its cache.
    let has_no_other_concern =
        |status: &Status| status.health.reasons.iter().all(|reason| reason.code == "running_from_cache");
    rig.node(A2).wait_until("it is healthy but for having no central", has_no_other_concern).await?;
    Ok(Restart { cached_before, back, cached_after, replicating: pair::settled(rig).await? })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{copies, published};
    use crate::verdict::broken;

    fn judge(exit_code: i64, finally_held: &[i64]) -> Judgement {
        let restart = |generation, held: &[i64]| Restart {
            cached_before: published(generation),
            back: copies(&[generation]),
            cached_after: published(generation + 1),
            replicating: copies(held),
        };
        let restarts = [restart(1, &[1, 2]), restart(2, finally_held)];
        PairRestart::judge(&Evidence { exit_codes_when_stopped: [Some(0), Some(exit_code)], restarts })
    }

    #[test]
    fn a_stop_that_needs_a_kill_fails_and_so_does_a_pair_that_only_looks_converged() {
        assert!(judge(0, &[2, 3]).is_ok());
        assert_eq!(broken(judge(137, &[2, 3])), CLEAN_STOP);
        assert_eq!(broken(judge(0, &[1, 2])), REPLICATES);
    }
}
