//! A node that comes back with rows which its peer has deleted since.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Context;
use localdb_rig::{A1, A2, HISTORIAN, Plan, Result, Rig, SQL};
use serde::{Deserialize, Serialize};

use crate::evidence::replica::{Copies, Replica, Version};
use crate::scenario::pair;
use crate::scenario::traffic::{self, SMALL, alarms};
use crate::verdict::{Judgement, premise, require};

pub const STAYS_DELETED: &str = "no deleted row comes back to the node that deleted it";
const DROPPED: &str = "the node that returns drops the rows that were deleted meanwhile";
pub const SABOTAGE: &str =
    "After the meeting, a deleted alarm and its version are put back in the file of site-a-1.";
pub const RETENTION: Duration = Duration::from_secs(1);

/// Site-a-2 has no central, so that it never stores or prunes a deployment itself.
pub fn plan() -> Plan {
    Plan::new([A1, A2, SQL, HISTORIAN])
        .unset(A2, "central")
        .set_all("local_db.tombstone_retention", format!("{}s", RETENTION.as_secs()))
}

/// Puts a deployment and waiting alarms into both files. Returns the alarms, and the file of site-a-2.
pub async fn share_rows(rig: &Rig) -> Result<(Vec<String>, Replica)> {
    rig.primary_and_standby().await?;
    traffic::hold_deliveries(rig).await?;
    traffic::deploy(rig, A1, SMALL).await?;
    let accepted = traffic::give(&rig.node(A1), &alarms("boiler", 30)).await?;
    let [_, shared] = pair::settled(rig).await?.0;
    Ok((accepted, shared))
}

/// Has site-a-1 delete those rows, by delivering the alarms and caching two newer deployments.
pub async fn delete_shared_rows(rig: &Rig) -> Result<()> {
    rig.historian().heal().await?;
    traffic::deploy(rig, A1, SMALL).await?;
    traffic::deploy(rig, A1, SMALL).await?;
    traffic::drained(&rig.node(A1)).await.map(drop)
}

#[derive(Serialize, Deserialize)]
pub struct Comeback {
    /// Rows that both files once had, and that the returning one still has.
    pub shared: Replica,
    /// The peer's file just before the two met.
    pub survivor: Replica,
    pub met: Copies,
}

impl Comeback {
    /// The control: resurrects one of the shared alarms in the survivor's file, and reads that file again.
    pub async fn resurrect_a_row(&mut self, rig: &Rig) -> Result<()> {
        let version = self.shared.versions.iter().find(|version| version.table == "alarm_sf_events");
        let (Version { table, key, hlc, origin, .. }, alarm) =
            version.zip(self.shared.alarms.first()).context("no alarm was shared")?;
        let epoch = u64::from_str_radix(origin, 16).context("reading an epoch")?.cast_signed();
        // The tag of a text, and its length, which takes one byte.
        let stored_key = [&[3, key[0].len() as u8], key[0].as_bytes()].concat();
        let entry = [&(stored_key.len() as u32 * 2).to_be_bytes(), &stored_key[..]].concat();

        let survivor = rig.node(A1);
        survivor.stop().await?;
        let put_back = |file: &rusqlite::Connection| {
            file.execute(
                "INSERT INTO alarm_sf_events (id, alarm_id, enqueued_at_utc, payload_json)
                 VALUES (?1, ?2 ->> 'AlarmId', ?2 ->> 'TimestampUtc', ?2)",
                (&key[0], &alarm.payload),
            )?;
            file.execute(
                "INSERT INTO localdb_oplog SELECT position, position, ?3, ?4, id, ?2
                 FROM localdb_tables, (SELECT coalesce(max(last), 0) + 1 AS position FROM localdb_oplog) WHERE name = ?1",
                (table, &entry, hlc, epoch),
            )
        };
        survivor.edit_database(put_back).await?;
        self.met.0[0] = Replica::of(&survivor).await?;
        Ok(())
    }

    /// Returns how many rows could have come back.
    pub fn resurrects_nothing(&self) -> Judgement<usize> {
        let deleted = &live_rows(&self.shared) - &live_rows(&self.survivor);
        premise!(!deleted.is_empty(), "nothing was deleted meanwhile");
        for (replica, clause) in self.met.0.iter().zip([STAYS_DELETED, DROPPED]) {
            let back = &deleted & &live_rows(replica);
            require!(
                back.is_empty(),
                clause,
                "{} has {} of them, such as {:?}",
                replica.node,
                back.len(),
                back.first()
            );
        }
        self.met.are_identical()?;
        Ok(deleted.len())
    }
}

fn live_rows(replica: &Replica) -> BTreeSet<(&String, &Vec<String>)> {
    let live = replica.versions.iter().filter(|version| !version.deleted);
    live.map(|Version { table, key, .. }| (table, key)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{copies, replica};
    use crate::verdict::{broken, is_inconclusive};

    fn judge(on_survivor: &[i64], after: &[i64]) -> Judgement<usize> {
        Comeback { shared: replica(A2, &[1]), survivor: replica(A1, on_survivor), met: copies(after) }
            .resurrects_nothing()
    }

    #[test]
    fn equal_copies_fail_if_they_have_the_deleted_row() {
        assert_eq!(judge(&[2, 3], &[2, 3]), Ok(1));
        assert_eq!(broken(judge(&[2, 3], &[1, 2, 3])), STAYS_DELETED);
        assert!(is_inconclusive(judge(&[1, 2], &[1, 2])));
    }

    #[test]
    fn a_row_that_only_the_returning_node_keeps_is_no_resurrection() {
        let met = Copies([replica(A1, &[2]), replica(A2, &[1, 2])]);
        let comeback = Comeback { shared: replica(A2, &[1]), survivor: replica(A1, &[2]), met };
        assert_eq!(broken(comeback.resurrects_nothing()), DROPPED);
    }
}
