//! Damaged events that a paired node leaves alone for a while.
//!
//! The peer's copy is probably whole. To mark the row dead would write the damage over it, so the row is passed
//! over until the peer has sent it or this node is reseeded. Both copies may be damaged, so that wait has an end.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::alarms::time;

const PATIENCE: Duration = Duration::from_hours(24);

/// When each was first found.
#[derive(Default)]
pub struct Spared(HashMap<String, Timestamp>);

impl Spared {
    /// Says whether the event is still to be left alone.
    pub fn spare(&mut self, id: &str, reason: &str, now: Timestamp) -> bool {
        let found = self.0.entry(id.to_owned()).or_insert_with(|| {
            tracing::warn!(
                ?id,
                ?reason,
                "an alarm is damaged on this node, and is left for the peer to send"
            );
            now
        });
        time::between(*found, now) < PATIENCE
    }

    /// Those that need not be looked at again yet.
    pub fn ids(&self, now: Timestamp) -> HashSet<String> {
        let waiting = self.0.iter().filter(|(_, found)| time::between(**found, now) < PATIENCE);
        waiting.map(|(id, _)| id.clone()).collect()
    }

    pub fn forget<'a>(&mut self, ids: impl IntoIterator<Item = &'a String>) {
        for id in ids {
            self.0.remove(id);
        }
    }
}
