//! Moves what must not be lost, and what must not be forgotten, from the former file to the new one.

use rusqlite::types::Value;

use super::Replaced;
use super::rescue::Former;
use crate::alarms::{AlarmSink, SinkOptions};
use crate::config::Config;
use crate::deployment::cache::{Cache, CacheError};
use crate::engine::{self, LocalDb};
use crate::gate::{Latch, Role};

pub fn carry_over(config: &Config, former: Former, new: &LocalDb) -> anyhow::Result<Replaced> {
    let mut replaced = Replaced { problems: former.problems, ..Replaced::default() };
    if former.is_whole {
        replaced.delivered = new.drop_outlived("alarm_sf_events", &pending(new)?, &former.db)?;
    }
    replaced.delivered += carry_ledger(&former.db, new)?;
    // The peer holds the pair's cache. Stored anew here, a generation that it has dropped would come back.
    if !config.local_db.is_paired() {
        let caches = [&former.db, new].map(|db| Cache::new(db.clone(), &config.node.cluster_id));
        carry_cache(&caches[0], &caches[1], &mut replaced)?;
    }
    former.db.close();

    let sink = AlarmSink::open(new.clone(), SinkOptions::default(), Latch::new(true, Role::Unknown), None);
    let salvaged = sink.salvage(former.db.path())?;
    replaced.alarms = salvaged.tally;
    replaced.problems.extend(salvaged.damage);
    Ok(replaced)
}

fn pending(db: &LocalDb) -> engine::Result<Vec<Vec<Value>>> {
    db.read(|connection| {
        let mut select = connection.prepare("SELECT id FROM alarm_sf_events WHERE dead_lettered = 0")?;
        Ok(select.query_map((), |row| Ok(vec![row.get(0)?]))?.collect::<Result<_, _>>()?)
    })
}

/// The peer may not have heard of the last deliveries, and a backup has not. Says how many queued alarms
/// the ledger removed.
fn carry_ledger(former: &LocalDb, new: &LocalDb) -> engine::Result<u64> {
    former.read(|former| {
        new.write(|new| {
            let mut select = former.prepare("SELECT id, delivered_at_utc FROM alarm_sf_delivered")?;
            let mut insert =
                new.prepare("INSERT OR IGNORE INTO alarm_sf_delivered (id, delivered_at_utc) VALUES (?, ?)")?;
            let mut remove = new.prepare("DELETE FROM alarm_sf_events WHERE id = ?")?;
            let (mut rows, mut removed) = (select.query(())?, 0);
            while let Some(row) = rows.next()? {
                // Damage can turn an entry into something other than text, and then it names no alarm.
                if let Ok((id, delivered_at)) = <(String, String)>::try_from(row) {
                    insert.execute((&id, delivered_at))?;
                    removed += remove.execute([&id])? as u64;
                }
            }
            Ok(removed)
        })
    })
}

fn carry_cache(former: &Cache, new: &Cache, replaced: &mut Replaced) -> Result<(), CacheError> {
    for pointer in former.pointers()?.iter().rev() {
        match former.load(pointer) {
            Ok(artifact) => {
                new.store(&pointer.deployment, &artifact)?;
                replaced.generations.insert(0, pointer.deployment.generation);
            }
            Err(damaged @ CacheError::Damaged { .. }) => replaced.problems.push(damaged.to_string()),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
