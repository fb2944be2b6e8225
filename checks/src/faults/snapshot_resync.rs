use localdb_rig::{A1, A2, Impairment, Plan, Result, Rig};
use serde::{Deserialize, Serialize};

use super::reunion::{Apart, BOTH_KEEP_ALL};
use crate::check::{Check, Control, Mode};
use crate::evidence::replica::Copies;
use crate::scenario::{pair, sabotage};
use crate::verdict::{Judgement, premise, require};

const BOUNDED: &str = "the oplog stays within max_oplog_entries";
const MAX_OPLOG_ENTRIES: u64 = 100;
/// A fraction of the round, which therefore never gets through unless it resumes.
const CUT_AFTER_BYTES: u64 = 128 << 10;

pub struct SnapshotResync;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    apart: Apart,
    oplog_entries: [u64; 2],
    caught_up: Copies,
    /// Since the link came back, over both nodes.
    full_rounds: u64,
    resumptions: u64,
}

impl Check for SnapshotResync {
    const NAME: &str = "snapshot_resync";
    const PROMISE: &str = "A pair whose oplogs overflowed catches up over a slow link that keeps being cut.";
    const METHOD: &str = "With `max_oplog_entries: 100` and the link down, gives one node 1,500 alarms and the other \
        300. The link comes back at 256 KiB a second and is cut after every 128 KiB, far less than a full round. \
        Both files must end with every alarm while it stays that way.";
    const CONTROL: Control =
        Control { sabotage: "One node has a wrong key when the link comes back.", breaks: BOTH_KEEP_ALL };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2]).unset_all("central").set_all("local_db.max_oplog_entries", MAX_OPLOG_ENTRIES)
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        rig.primary_and_standby().await?;
        let link = rig.link(A1, A2);
        link.reset().await?;
        let apart = Apart::write(rig, "pump", [1500, 300]).await?;
        if mode.is_control() {
            sabotage::lock_out(&rig.node(A2)).await?;
        }
        let before = pair::sync_statuses(rig).await?;

        link.impair(Impairment {
            bytes_per_second: Some(2 * CUT_AFTER_BYTES),
            cut_after_bytes: Some(CUT_AFTER_BYTES),
            ..Impairment::default()
        })
        .await?;
        let caught_up = pair::settled(rig).await?;
        let after = pair::sync_statuses(rig).await?;
        let rise = |counter| pair::total(&after, counter).saturating_sub(pair::total(&before, counter));
        Ok(Evidence {
            apart,
            caught_up,
            full_rounds: rise("full_rounds_applied"),
            resumptions: rise("rounds_resumed"),
            oplog_entries: before.each_ref().map(|sync| sync.oplog_entries),
        })
    }

    fn judge(Evidence { apart, oplog_entries, caught_up, full_rounds, resumptions }: &Evidence) -> Judgement {
        let bounded = oplog_entries.iter().all(|entries| *entries <= MAX_OPLOG_ENTRIES);
        require!(bounded, BOUNDED, "the oplogs had {oplog_entries:?} entries");
        apart.merged_into(caught_up, &[])?;
        premise!(*full_rounds > 0, "no full round was needed");
        premise!(*resumptions > 0, "no round was cut");
        Ok(format!(
            "{} alarms in both files after {full_rounds} full rounds, resumed {resumptions} times",
            apart.accepted.len()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::buffering;
    use crate::faults::reunion::tests::apart;
    use crate::verdict::{broken, is_inconclusive};

    fn judge(entries: u64, full_rounds: u64, resumptions: u64) -> Judgement {
        let (apart, caught_up) = (apart(), buffering(&[1, 2]));
        SnapshotResync::judge(&Evidence {
            apart,
            oplog_entries: [0, entries],
            caught_up,
            full_rounds,
            resumptions,
        })
    }

    #[test]
    fn the_oplog_must_have_overflowed_and_the_round_been_cut() {
        assert!(judge(50, 1, 1).is_ok());
        assert_eq!(broken(judge(101, 1, 1)), BOUNDED);
        assert!(is_inconclusive(judge(50, 0, 1)));
        assert!(is_inconclusive(judge(50, 1, 0)));
    }
}
