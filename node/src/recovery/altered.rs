//! Keeps an alarm whose bytes have changed on disk from being sent as a new one.
//!
//! An id is a hash of the payload, and salvage works it out afresh. So a changed payload would get an id that
//! neither the peer nor the historian knows, and be delivered beside the true alarm.

use rusqlite::Connection;

use crate::alarms::{ALTERED, Event};
use crate::engine::{self, LocalDb};

const QUEUES: [&str; 2] = ["alarm_sf_events", "alarm_sf_held"];

/// Makes such alarms dead letters. `former` is a scratch copy.
pub fn condemn(former: &LocalDb) -> engine::Result<()> {
    former.write(|transaction| {
        for table in QUEUES {
            let mut condemn = transaction.prepare(&format!(
                "UPDATE {table} SET dead_lettered = 1, last_attempt_utc = NULL, last_error = ? WHERE rowid = ?"
            ))?;
            for rowid in altered_rows(transaction, table)? {
                condemn.execute((ALTERED, rowid))?;
            }
        }
        Ok(())
    })
}

/// Salvage itself makes a dead letter of a payload that does not parse.
fn altered_rows(connection: &Connection, table: &str) -> rusqlite::Result<Vec<i64>> {
    let mut select = connection.prepare(&format!("SELECT rowid, id, payload_json FROM {table}"))?;
    let (mut rows, mut altered) = (select.query(())?, Vec::new());
    while let Some(row) = rows.next()? {
        let [id, payload] = [1, 2].map(|column| row.get_ref_unwrap(column).as_bytes().unwrap_or_default());
        let event = str::from_utf8(payload).ok().and_then(|json| Event::parse(json).ok());
        if event.is_some_and(|event| event.id().as_bytes() != id) {
            altered.push(row.get(0)?);
        }
    }
    Ok(altered)
}
