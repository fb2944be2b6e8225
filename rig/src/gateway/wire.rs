//! What the connections of one link share: its impairment, its counters and its capture.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Impairment, LinkStats};
use crate::{MIB, Service};

const LARGEST_CAPTURE_BYTES: usize = 64 * MIB;

#[derive(Clone, Default)]
pub(super) struct Condition {
    pub impairment: Impairment,
    /// Rises with each new impairment.
    pub serial: u64,
    /// Connections up to this number are to be reset.
    pub reset_through: u64,
}

#[derive(Default)]
pub(super) struct Wire {
    pub condition: watch::Sender<Condition>,
    pub stats: Mutex<LinkStats>,
    capture: Mutex<Option<Capture>>,
}

#[derive(Default)]
struct Capture {
    /// By connection and sender, so that a search finds text that spans two reads.
    streams: BTreeMap<(u64, Option<Service>), Vec<u8>>,
    bytes: usize,
}

impl Wire {
    pub fn impair(&self, impairment: Impairment) {
        let connections = {
            let mut stats = self.stats.lock();
            stats.bites = 0;
            stats.connections
        };
        self.condition.send_modify(|condition| {
            // Remembered apart from the impairment, so that a reset bites however soon it is healed.
            if impairment.reset {
                condition.reset_through = connections;
            }
            condition.impairment = impairment;
            condition.serial += 1;
        });
    }

    pub fn bite(&self) {
        self.stats.lock().bites += 1;
    }

    /// Resets the open connections, so that the capture has each of its connections from the first byte.
    pub fn start_capture(&self) {
        *self.capture.lock() = Some(Capture::default());
        let connections = self.stats.lock().connections;
        self.condition.send_modify(|condition| condition.reset_through = connections);
    }

    pub fn passed(&self, connection: u64, sender: Option<Service>, bytes: &[u8]) {
        self.stats.lock().bytes += bytes.len() as u64;
        if let Some(capture) = &mut *self.capture.lock() {
            capture.bytes += bytes.len();
            if capture.bytes <= LARGEST_CAPTURE_BYTES {
                capture.streams.entry((connection, sender)).or_default().extend_from_slice(bytes);
            }
        }
    }

    /// Part of a capture would prove nothing about the rest, so one that overflowed is an error.
    pub fn captured(&self) -> Result<Vec<u8>, &'static str> {
        match &*self.capture.lock() {
            None => Err("no capture was started"),
            Some(capture) if capture.bytes > LARGEST_CAPTURE_BYTES => Err("the capture outgrew 64 MiB"),
            Some(capture) => Ok(capture.streams.values().map(Vec::as_slice).collect::<Vec<_>>().concat()),
        }
    }
}
