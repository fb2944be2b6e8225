//! Reads the batch that a [`Plan`] asks for, keeping each alarm's events in order.

use std::collections::HashSet;
use std::ops::{ControlFlow, Range};

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, Row};

use super::planner::{Plan, ladder};
use crate::alarms::insert::unparsable_reason;
use crate::alarms::{ALTERED, Event, tables, time};

/// Well under the 4 MiB that gRPC servers take by default. A larger event goes alone.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// How many rows each probe looks ahead, growing so that a long run of bad events is soon passed.
const PROBE_REACH: [usize; 3] = [1000, 4000, 16_000];
const COLUMNS: &str = "enqueued_at_utc, id, alarm_id, attempt_count, last_attempt_utc, follows_id, rowid";

/// An event on its way to the historian.
pub struct Queued {
    pub id: String,
    pub alarm_id: String,
    pub attempts: i64,
    pub payload: String,
}

#[derive(Default)]
pub struct Selection {
    pub batch: Vec<Queued>,
    /// Copies of events that the ledger knows.
    pub outranked: Vec<String>,
    /// Events whose stored payload is not the one that was taken in, each with the reason.
    pub damaged: Vec<(String, String)>,
    /// Those of the spared events that have left the queue.
    pub no_longer_queued: Vec<String>,
    /// When the first of the events that were passed over may go.
    pub next_due: Option<Timestamp>,
    pub queue_is_empty: bool,
    pub stalled_head: Option<StalledHead>,
    bytes: usize,
}

/// A stretch at the head of the queue in which nothing can go yet. Remembering it keeps the long
/// backlog of one waiting alarm from being read again for every batch.
pub struct StalledHead {
    through: Place,
    alarms: HashSet<String>,
    next_due: Option<Timestamp>,
    holds: Range<Timestamp>,
}

/// (enqueued_at_utc, id)
type Place = (String, String);

struct Entry {
    place: Place,
    alarm_id: String,
    attempts: i64,
    last_attempt: Option<String>,
    follows: Option<String>,
    rowid: i64,
}

impl Entry {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            place: (row.get(0)?, row.get(1)?),
            alarm_id: row.get(2)?,
            attempts: row.get(3)?,
            last_attempt: row.get(4)?,
            follows: row.get(5)?,
            rowid: row.get(6)?,
        })
    }

    fn id(&self) -> &String {
        &self.place.1
    }

    /// An attempt dated in the future comes from a wrong clock, and holds nothing up.
    fn waits_until(&self, now: Timestamp) -> Option<Timestamp> {
        let attempts = usize::try_from(self.attempts).ok().filter(|attempts| *attempts > 0)?;
        let attempted = time::parse(self.last_attempt.as_ref()?)?;
        let due = time::after(attempted, ladder(attempts));
        (attempted..due).contains(&now).then_some(due)
    }
}

/// The `spared` events are treated as if they were not there.
pub fn select(
    connection: &Connection,
    plan: &Plan,
    head: Option<StalledHead>,
    spared: &HashSet<String>,
    now: Timestamp,
) -> Result<Selection> {
    let mut selector =
        Selector { connection, spared, now, taken: HashSet::new(), selection: Selection::default() };
    match plan {
        Plan::Oldest { limit, benched } => {
            selector.oldest(*limit, benched, head.filter(|head| head.holds.contains(&now)))?;
        }
        Plan::Probe { number, tried, suspects, benched } => {
            selector.probe(*number, tried, suspects, benched)?
        }
        Plan::Trial(alarms) => selector.first_of_each(alarms)?,
    }
    for id in spared {
        if !tables::is_queued(connection, id)? {
            selector.selection.no_longer_queued.push(id.clone());
        }
    }
    selector.selection.queue_is_empty = tables::pending(connection)? == 0;
    Ok(selector.selection)
}

struct Selector<'a> {
    connection: &'a Connection,
    spared: &'a HashSet<String>,
    now: Timestamp,
    taken: HashSet<String>,
    selection: Selection,
}

impl Selector<'_> {
    fn oldest(&mut self, limit: usize, benched: &HashSet<String>, head: Option<StalledHead>) -> Result<()> {
        let mut head = head.unwrap_or_else(|| StalledHead {
            through: Place::default(),
            alarms: HashSet::new(),
            next_due: None,
            holds: self.now..time::after(self.now, ladder(usize::MAX)),
        });
        self.selection.next_due = head.next_due;
        let mut waiting = HashSet::new();
        scan(self.connection, self.spared, &head.through.clone(), |entry| {
            let (place, alarm_id) = (entry.place.clone(), entry.alarm_id.clone());
            let held = [benched, &head.alarms, &waiting].iter().any(|alarms| alarms.contains(&alarm_id));
            if !held && !self.taken.contains(entry.id()) {
                for entry in self.with_forerunners(entry)? {
                    if self.must_wait(&entry) {
                        waiting.insert(entry.alarm_id);
                        break;
                    }
                    if !self.take(entry)? || self.taken.len() >= limit {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
            if self.taken.is_empty() {
                head.alarms.insert(alarm_id);
                (head.through, head.next_due) = (place, self.selection.next_due);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        head.holds.end = head.next_due.map_or(head.holds.end, |due| due.min(head.holds.end));
        self.selection.stalled_head = Some(head);
        Ok(())
    }

    fn probe(
        &mut self,
        number: usize,
        tried: &HashSet<String>,
        suspects: &HashSet<String>,
        benched: &HashSet<String>,
    ) -> Result<()> {
        let reach = suspects.len() + PROBE_REACH[number.min(PROBE_REACH.len() - 1)];
        // By preference: an alarm that has had no part in this outage, a suspect, one that was tried.
        let mut candidates: [Vec<Entry>; 3] = Default::default();
        let (mut met, mut rows) = (benched.clone(), 0);
        scan(self.connection, self.spared, &Place::default(), |entry| {
            rows += 1;
            if met.insert(entry.alarm_id.clone())
                && let Some(first) = self.first_in_turn(entry)?
            {
                let alarm_id = &first.alarm_id;
                let class =
                    if tried.contains(alarm_id) { 2 } else { usize::from(suspects.contains(alarm_id)) };
                candidates[class].push(first);
            }
            Ok(stop_if(rows >= reach && !candidates[0].is_empty()))
        })?;
        if let Some(mut best) = candidates.into_iter().find(|class| !class.is_empty()) {
            let index = [best.len() - 1, best.len() / 2, 0][number % 3];
            self.take(best.swap_remove(index))?;
        }
        Ok(())
    }

    fn first_of_each(&mut self, alarms: &HashSet<String>) -> Result<()> {
        let mut wanted = alarms.clone();
        scan(self.connection, self.spared, &Place::default(), |entry| {
            let full = wanted.remove(&entry.alarm_id)
                && match self.first_in_turn(entry)? {
                    Some(first) => !self.take(first)?,
                    None => false,
                };
            Ok(stop_if(full || wanted.is_empty()))
        })
    }

    /// The event of `entry`'s alarm that may go now, given that `entry` is its oldest row.
    fn first_in_turn(&mut self, entry: Entry) -> Result<Option<Entry>> {
        Ok(self.with_forerunners(entry)?.next().filter(|first| !self.must_wait(first)))
    }

    /// `entry`, after the events that it follows but which last writer wins has moved behind it.
    fn with_forerunners(&self, entry: Entry) -> Result<impl Iterator<Item = Entry> + use<>> {
        let mut chain = vec![entry];
        // Nodes that were given the same events in different orders can make a cycle.
        let mut visited = HashSet::new();
        while let Some(id) = chain.last().and_then(|entry| entry.follows.as_ref())
            && !self.taken.contains(id)
            && !self.spared.contains(id)
            && id != chain[0].id()
            && visited.insert(id.clone())
            && let Some(forerunner) = self.pending(id)?
        {
            chain.push(forerunner);
        }
        Ok(chain.into_iter().rev())
    }

    fn pending(&self, id: &str) -> Result<Option<Entry>> {
        let sql = format!("SELECT {COLUMNS} FROM alarm_sf_events WHERE id = ? AND +dead_lettered = 0");
        self.connection.prepare_cached(&sql)?.query_one([id], Entry::read).optional()
    }

    fn must_wait(&mut self, entry: &Entry) -> bool {
        let due = entry.waits_until(self.now);
        self.selection.next_due = self.selection.next_due.into_iter().chain(due).min();
        due.is_some()
    }

    /// Returns false if the batch has no room for the event's bytes.
    fn take(&mut self, entry: Entry) -> Result<bool> {
        let Entry { place: (_, id), alarm_id, attempts, rowid, .. } = entry;
        let selection = &mut self.selection;
        self.taken.insert(id.clone());
        if tables::is_delivered(self.connection, &id)? {
            selection.outranked.push(id);
            return Ok(true);
        }
        let event = self
            .connection
            .prepare_cached("SELECT payload_json FROM alarm_sf_events WHERE rowid = ?")?
            .query_one([rowid], |row| Ok(Event::from_bytes(row.get_ref(0)?.as_bytes()?)))?;
        match event {
            Err(error) => selection.damaged.push((id, unparsable_reason(&error))),
            Ok(event) if event.id != id => selection.damaged.push((id, ALTERED.to_owned())),
            Ok(Event { payload, .. }) => {
                selection.bytes += id.len() + payload.len();
                if selection.bytes > MAX_BATCH_BYTES && !selection.batch.is_empty() {
                    return Ok(false);
                }
                selection.batch.push(Queued { id, alarm_id, attempts, payload });
            }
        }
        Ok(true)
    }
}

/// Visits the pending rows after `after` that are not spared, oldest first.
fn scan(
    connection: &Connection,
    spared: &HashSet<String>,
    after: &Place,
    mut visit: impl FnMut(Entry) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut statement = connection.prepare_cached(&format!(
        "SELECT {COLUMNS} FROM alarm_sf_events
         WHERE dead_lettered = 0 AND (enqueued_at_utc, id) > (?, ?) ORDER BY enqueued_at_utc, id"
    ))?;
    for entry in statement.query_map([&after.0, &after.1], Entry::read)? {
        let entry = entry?;
        if !spared.contains(entry.id()) && visit(entry)?.is_break() {
            break;
        }
    }
    Ok(())
}

fn stop_if(done: bool) -> ControlFlow<()> {
    if done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}
