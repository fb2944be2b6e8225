use localdb_rig::{A1, A2, PATIENCE, Plan, Result, Rig, wait_until};
use serde::{Deserialize, Serialize};

use super::stale_file::{self, Comeback, STAYS_DELETED};
use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::Deliveries;
use crate::evidence::replica::Replica;
use crate::scenario::pair;
use crate::scenario::traffic::{self, alarms};
use crate::verdict::Judgement;

const NEW_WRITES_REPLICATE: &str = "what the restored node writes reaches its peer";

pub struct RestoredBackup;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    comeback: Comeback,
    written_after_restore: Vec<String>,
    deliveries: Deliveries,
}

impl Check for RestoredBackup {
    const NAME: &str = "restored_backup";
    const PROMISE: &str = "A node restored to an old copy resurrects nothing, and its new writes replicate.";
    const METHOD: &str = "Copies the data folder of site-a-2. The pair deletes every row in that copy and prunes the \
        tombstones, and site-a-2 writes more. It is then put back to the copy, and takes new alarms before it meets \
        its peer.";
    const CONTROL: Control = Control { sabotage: stale_file::SABOTAGE, breaks: STAYS_DELETED };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        stale_file::plan()
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let (survivor, restored) = (rig.node(A1), rig.node(A2));
        let (before_backup, shared) = stale_file::share_rows(rig).await?;
        let backup = restored.backup().await?;

        // The peer then knows of writes by this node that the node itself will have forgotten.
        let forgotten = traffic::give(&restored, &alarms("valve", 20)).await?;
        pair::settled(rig).await?;
        stale_file::delete_shared_rows(rig).await?;
        let tombstones = || async {
            Ok(Replica::of(&survivor).await?.versions.iter().filter(|version| version.deleted).count())
        };
        survivor.wait_until("it prunes", |status| status.sync.counters["tombstones_pruned"] > 0).await?;
        wait_until("the peer has no tombstone left", PATIENCE, tombstones, |count| *count == 0).await?;
        let survivor = Replica::of(&survivor).await?;

        restored.stop().await?;
        restored.restore(&backup).await?;
        traffic::hold_deliveries(rig).await?;
        rig.link(A1, A2).reset().await?;
        restored.start().await?;
        let written_after_restore = traffic::give(&restored, &alarms("pump", 20)).await?;

        rig.link(A1, A2).heal().await?;
        let met = pair::settled(rig).await?;
        rig.historian().heal().await?;
        traffic::all_drained(rig).await?;
        let mut comeback = Comeback { shared, survivor, met };
        if mode.is_control() {
            comeback.resurrect_a_row(rig).await?;
        }
        let accepted = [before_backup, forgotten, written_after_restore.clone()].concat();
        Ok(Evidence { comeback, written_after_restore, deliveries: Deliveries::of(rig, accepted).await? })
    }

    fn judge(Evidence { comeback, written_after_restore, deliveries }: &Evidence) -> Judgement {
        let deleted = comeback.resurrects_nothing()?;
        comeback.met.0[0].buffers(written_after_restore, NEW_WRITES_REPLICATE)?;
        deliveries.all_arrived_once()?;
        Ok(format!(
            "{deleted} deleted rows stayed deleted with no tombstone left; {} new alarms replicated",
            written_after_restore.len()
        ))
    }
}
