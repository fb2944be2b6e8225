//! The part of the sink's status that lives in memory, as intake and the drain record it.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::intake::Refusal;
use super::{AlarmCounters, SinkError, time};
use crate::concern::Concern;

#[derive(Default)]
pub(super) struct Activity {
    pub counters: AlarmCounters,
    pub last_error: Option<String>,
    pub legacy: Option<Concern>,
    pub legacy_retry: time::Throttle,
    pub refusal: Option<Refusal>,
    pub refusal_warning: time::Throttle,
    pub eviction_warning: time::Throttle,
    pub drain_error: Option<String>,
    /// How many damaged events the drain is leaving to the peer.
    pub damaged: usize,
    /// The first and the last of the turns in a row that could not use the database.
    pub failed_turns: Option<(Instant, Instant)>,
    /// The oldest event's enqueue time, and the earliest time at which it is known to have been there.
    oldest: Option<(Timestamp, Timestamp)>,
    pub last_drain: Option<Timestamp>,
    pub last_success: Option<Timestamp>,
    pub failing_since: Option<Timestamp>,
    pub backoff: Option<Duration>,
}

impl Activity {
    pub fn turned(&mut self, error: Option<&SinkError>) {
        let now = Instant::now();
        self.drain_error = error.map(ToString::to_string);
        self.failed_turns = error.map(|_| (self.failed_turns.map_or(now, |(first, _)| first), now));
    }

    /// An enqueue time can be in the future, after a wrong clock, and then the age runs from when it was seen.
    pub fn age_of_oldest(&mut self, enqueued: Option<Timestamp>, now: Timestamp) -> Option<u64> {
        let known = self.oldest.filter(|(oldest, _)| Some(*oldest) == enqueued).map(|(_, since)| since);
        self.oldest = enqueued.map(|enqueued| (enqueued, known.unwrap_or(enqueued).min(now)));
        self.oldest.map(|(_, since)| time::between(since, now).as_secs())
    }

    pub fn sending(&mut self, now: Timestamp) {
        self.last_drain = Some(now);
        self.backoff.take_if(|_| self.failing_since.is_none());
    }

    pub fn delivered(&mut self, events: u64, now: Timestamp) {
        if self.failing_since.is_some() {
            tracing::info!("the historian accepts alarms again");
        }
        self.counters.delivered += events;
        self.last_success = Some(now);
        self.at_rest();
    }

    pub fn failed(&mut self, reason: &str, now: Timestamp) {
        if self.failing_since.is_none() || self.last_error.as_deref() != Some(reason) {
            tracing::warn!(?reason, "the historian is not taking alarms; they stay queued");
        }
        self.counters.failed_calls += 1;
        self.failing_since.get_or_insert(now);
        self.last_error = Some(reason.into());
    }

    pub fn wait(&mut self, wait: Option<Duration>) {
        self.backoff = wait;
    }

    pub fn at_rest(&mut self) {
        (self.failing_since, self.backoff) = (None, None);
    }
}
