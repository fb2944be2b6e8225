//! The sink's settings.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    Refuse,
    EvictOldest,
}

#[derive(Clone, Debug)]
pub struct SinkOptions {
    pub batch_size: usize,
    /// How often an idle drain looks at the queue unprompted.
    pub drain_interval: Duration,
    pub max_events_per_second: Option<u32>,
    pub max_attempts: u32,
    /// The most pending events that intake leaves in the queue.
    pub capacity: u64,
    pub when_full: WhenFull,
    /// The bytes that intake leaves free on the volume. `None`: a quarter of it, up to 128 MiB.
    pub disk_reserve: Option<u64>,
    /// `None` keeps dead letters until an operator acts.
    pub dead_letter_retention: Option<Duration>,
    pub legacy_database: Option<PathBuf>,
}

impl Default for SinkOptions {
    fn default() -> Self {
        Self {
            batch_size: 100,
            drain_interval: Duration::from_secs(5),
            max_events_per_second: None,
            max_attempts: 10,
            capacity: 1_000_000,
            when_full: WhenFull::Refuse,
            disk_reserve: None,
            dead_letter_retention: None,
            legacy_database: None,
        }
    }
}
