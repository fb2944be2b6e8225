//! Dead letters: events that the drain has given up on, kept until an operator decides.
//!
//! They are rows of the replicated queue, so either node can act on them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rusqlite::{Connection, Row};
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::event::{self, EventError, InputError};
use super::insert::{History, NewRow, Tally};
use super::{AlarmSink, Event, MAX_EVENT_BYTES};

const MAX_PAGE_ROWS: usize = 1000;
const MAX_PAGE_BYTES: usize = 4 << 20;

/// Selects the dead letters that match all that is set.
#[derive(Clone, Debug, Default)]
pub struct DeadFilter {
    pub ids: Vec<String>,
    /// Part of the reason, in any ASCII case.
    pub error: Option<String>,
}

/// Also one line of an export.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeadLetter {
    pub id: String,
    pub alarm_id: String,
    pub enqueued_at_utc: String,
    pub attempt_count: i64,
    /// When it died.
    pub last_attempt_utc: Option<String>,
    pub last_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_json: Option<String>,
    /// In place of `payload_json`, for a payload that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_base64: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeadPage {
    pub dead: Vec<DeadLetter>,
    /// Pass it as `after` for the next page.
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retried {
    pub retried: u64,
    /// These stay dead, since they could only die again.
    pub unparsable: u64,
}

impl DeadLetter {
    /// Reads an export. A line may also be a bare event, as mended by hand.
    /// An exported payload may be larger than an event, since the legacy queue had no limit.
    pub fn parse_all(document: &[u8]) -> Result<Vec<Self>, InputError> {
        #[derive(Deserialize)]
        struct Line {
            alarm_id: Option<serde_json::Value>,
            payload_json: Option<String>,
            payload_base64: Option<String>,
        }
        event::read_objects(document, |json| match Event::parse(json) {
            Ok(_) if json.len() > MAX_EVENT_BYTES => Err(EventError::TooLarge(json.len())),
            Ok(event) => Ok(Self { payload_json: Some(event.payload), ..Self::default() }),
            Err(not_an_event) => match serde_json::from_str(json)? {
                Line { payload_json: None, payload_base64: None, .. } => Err(not_an_event),
                Line { alarm_id, payload_json, payload_base64 } => {
                    let alarm_id = alarm_id.as_ref().and_then(|id| id.as_str()).unwrap_or_default().into();
                    let letter = Self { alarm_id, payload_json, payload_base64, ..Self::default() };
                    let problem = "is not base64".into();
                    letter.payload().ok_or(EventError::Invalid { field: "payload_base64", problem })?;
                    Ok(letter)
                }
            },
        })
    }

    fn read(row: &Row) -> rusqlite::Result<Self> {
        let payload = row.get_ref("payload_json")?.as_bytes()?;
        let text = str::from_utf8(payload).ok();
        Ok(Self {
            id: row.get("id")?,
            alarm_id: row.get("alarm_id")?,
            enqueued_at_utc: row.get("enqueued_at_utc")?,
            attempt_count: row.get("attempt_count")?,
            last_attempt_utc: row.get("last_attempt_utc")?,
            last_error: row.get("last_error")?,
            payload_json: text.map(String::from),
            payload_base64: text.is_none().then(|| BASE64_STANDARD.encode(payload)),
        })
    }

    fn payload(&self) -> Option<Vec<u8>> {
        match &self.payload_json {
            Some(text) => Some(text.clone().into_bytes()),
            None => BASE64_STANDARD.decode(self.payload_base64.as_ref()?).ok(),
        }
    }

    fn payload_bytes(&self) -> usize {
        self.payload_json.as_ref().or(self.payload_base64.as_ref()).map_or(0, String::len)
    }
}

impl AlarmSink {
    /// A page of at most `limit` dead letters, oldest first.
    pub fn dead_letters(&self, filter: &DeadFilter, after: Option<&str>, limit: usize) -> Result<DeadPage> {
        self.db()?.read(|connection| Ok(page(connection, filter, after, limit.clamp(1, MAX_PAGE_ROWS))?))
    }

    /// Puts dead letters back in their old place in the queue, with all their attempts.
    pub fn retry_dead(&self, filter: &DeadFilter) -> Result<Retried> {
        let mut outcome = Retried::default();
        let walked = self.for_each_dead(filter, |transaction, letter| {
            if letter.payload_json.as_deref().is_none_or(|payload| Event::parse(payload).is_err()) {
                outcome.unparsable += 1;
                return Ok(());
            }
            let mut revive = transaction.prepare_cached(
                "UPDATE alarm_sf_events
                 SET dead_lettered = 0, attempt_count = 0, last_attempt_utc = NULL, last_error = NULL
                 WHERE id = ? AND +dead_lettered = 1",
            )?;
            outcome.retried += revive.execute([&letter.id])? as u64;
            Ok(())
        });
        walked.map(|()| outcome)
    }

    /// Deletes dead letters. The ledger does not learn of them, so they can be imported again.
    pub fn discard_dead(&self, filter: &DeadFilter) -> Result<u64> {
        let mut discarded = 0;
        self.for_each_dead(filter, |transaction, letter| {
            discarded += discard(transaction, &letter.id)?;
            Ok(())
        })?;
        tracing::warn!(discarded, "discarded dead letters on request");
        Ok(discarded)
    }

    /// Queues exported dead letters for delivery, if the queue has room. Ids are computed
    /// afresh, so a mended payload is a new event. One that does not parse is dead again.
    pub fn import_dead(&self, letters: Vec<DeadLetter>) -> Result<Tally> {
        let row = |letter: DeadLetter| {
            NewRow::stored(letter.payload().unwrap_or_default(), letter.alarm_id, History::default())
        };
        Ok(self.admit(&letters.into_iter().map(row).collect::<Vec<_>>())?.1)
    }

    /// A transaction for each page, so that intake is never held up for long.
    fn for_each_dead(
        &self,
        filter: &DeadFilter,
        mut act: impl FnMut(&Connection, &DeadLetter) -> rusqlite::Result<()>,
    ) -> Result<()> {
        let mut after = None;
        loop {
            let DeadPage { dead, next } = self.dead_letters(filter, after.as_deref(), MAX_PAGE_ROWS)?;
            self.write_midway(|transaction| {
                Ok(dead.iter().try_for_each(|letter| act(transaction, letter))?)
            })?;
            if next.is_none() {
                return Ok(());
            }
            after = next;
        }
    }
}

pub(super) fn discard(transaction: &Connection, id: &str) -> rusqlite::Result<u64> {
    let sql = "DELETE FROM alarm_sf_events WHERE id = ? AND +dead_lettered = 1";
    Ok(transaction.prepare_cached(sql)?.execute([id])? as u64)
}

fn page(
    connection: &Connection,
    filter: &DeadFilter,
    after: Option<&str>,
    limit: usize,
) -> rusqlite::Result<DeadPage> {
    // The unary plus keeps SQLite off the drain index, and so on the key.
    let chosen = match filter.ids.as_slice() {
        [] => "dead_lettered = 1 AND ?1 = '[]'",
        _ => "+dead_lettered = 1 AND id IN (SELECT value FROM json_each(?1))",
    };
    let mut select = connection.prepare_cached(&format!(
        "SELECT * FROM alarm_sf_events
         WHERE {chosen} AND (enqueued_at_utc, id) > (?2, ?3) AND (?4 IS NULL OR instr(lower(last_error), lower(?4)))
         ORDER BY enqueued_at_utc, id"
    ))?;
    let ids = serde_json::Value::from(filter.ids.as_slice()).to_string();
    let (after_time, after_id) = after.and_then(|cursor| cursor.rsplit_once('_')).unwrap_or_default();

    let (mut page, mut bytes) = (DeadPage::default(), 0);
    for letter in select.query_map((ids, after_time, after_id, &filter.error), DeadLetter::read)? {
        if page.dead.len() >= limit || bytes >= MAX_PAGE_BYTES {
            page.next = page.dead.last().map(|last| format!("{}_{}", last.enqueued_at_utc, last.id));
            break;
        }
        let letter = letter?;
        bytes += letter.payload_bytes();
        page.dead.push(letter);
    }
    Ok(page)
}
