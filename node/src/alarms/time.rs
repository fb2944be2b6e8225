//! Times as the tables hold them: UTC with seven fractional digits, so that text order is time order.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use crate::engine::LocalDb;

/// The smallest difference that the text shows.
pub const TICK: Duration = Duration::from_nanos(100);
/// A date further ahead than this comes from a wrong clock, then or now.
pub const MAX_LEAD: Duration = Duration::from_hours(24);

pub fn now(db: &LocalDb) -> Timestamp {
    db.options().clock.now()
}

pub fn text(time: Timestamp) -> String {
    format!("{time:.7}")
}

/// An ISO 8601 date and time, which is UTC unless it has an offset.
pub fn parse(text: &str) -> Option<Timestamp> {
    let pieces = Pieces::parse(text.trim()).ok()?;
    let offset = match pieces.to_numeric_offset() {
        None if pieces.time_zone_annotation().is_some() => return None,
        offset => offset.unwrap_or(Offset::UTC),
    };
    offset.to_timestamp(pieces.date().to_datetime(pieces.time()?)).ok()
}

pub fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

pub fn before(time: Timestamp, age: Duration) -> Timestamp {
    time.checked_sub(age).unwrap_or(Timestamp::UNIX_EPOCH)
}

/// Zero if `end` is not later.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}

/// Lets something happen at most once in an interval.
#[derive(Default)]
pub struct Throttle(Option<Instant>);

impl Throttle {
    pub fn is_due(&mut self, interval: Duration) -> bool {
        let due = self.0.is_none_or(|last| last.elapsed() >= interval);
        if due {
            self.0 = Some(Instant::now());
        }
        due
    }
}
