//! Writes what became of a batch, in one transaction.

use super::planner::Fate;
use crate::alarms::error::Result;
use crate::alarms::{tables, time};
use crate::engine::LocalDb;

#[derive(Default)]
pub struct Settlement {
    pub fates: Vec<(String, Fate)>,
    /// Copies of delivered events, to be removed unsent.
    pub outranked: Vec<String>,
}

impl Settlement {
    pub fn is_empty(&self) -> bool {
        self.outranked.is_empty() && self.fates.iter().all(|(_, fate)| *fate == Fate::Unchanged)
    }

    /// Returns how many events died.
    pub fn commit(&self, db: &LocalDb, max_attempts: u32) -> Result<u64> {
        let deaths = db.write(|transaction| -> Result<_> {
            let now = time::text(time::now(db));
            let mut fail = transaction.prepare_cached(
                "UPDATE alarm_sf_events
                 SET attempt_count = attempt_count + 1, last_attempt_utc = ?2, last_error = ?3,
                     dead_lettered = attempt_count + 1 >= ?4
                 WHERE id = ?1 AND +dead_lettered = 0 RETURNING dead_lettered",
            )?;
            let (mut delivered, mut deaths) = (Vec::new(), Vec::new());
            for (id, fate) in &self.fates {
                let (reason, attempts_allowed) = match fate {
                    Fate::Unchanged => continue,
                    Fate::Delivered => {
                        delivered.push(id.as_str());
                        continue;
                    }
                    Fate::Dead(reason) => (reason, 0),
                    Fate::Charged(reason) => (reason, max_attempts),
                };
                for died in
                    fail.query_map((id, &now, reason, attempts_allowed), |row| row.get::<_, bool>(0))?
                {
                    deaths.extend(died?.then_some((id, reason)));
                }
            }
            tables::record_deliveries(transaction, &delivered, &now)?;
            for id in &self.outranked {
                tables::remove_event(transaction, id)?;
            }
            Ok(deaths)
        })?;
        for (id, reason) in &deaths {
            tracing::warn!(?id, ?reason, "alarm became a dead letter");
        }
        Ok(deaths.len() as u64)
    }
}
