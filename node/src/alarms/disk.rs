//! Stops intake while the drain still has room to work: deleting rows takes space before it gives any.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use super::insert::NewRow;
use crate::engine::Space;

/// Keys, indexes and replication records.
const OVERHEAD_BYTES_PER_ROW: u64 = 800;
/// A row is in the write-ahead log and in the file for a while.
const COPIES: u64 = 2;

pub(super) struct Disk {
    folder: PathBuf,
    reserve: Option<u64>,
    /// Bytes of the writes under way, which the file system does not count yet.
    booked: AtomicU64,
}

pub(super) struct Booking<'a> {
    disk: &'a Disk,
    bytes: u64,
}

impl Disk {
    pub fn new(folder: PathBuf, reserve: Option<u64>) -> Self {
        Self { folder, reserve, booked: AtomicU64::new(0) }
    }

    pub fn space(&self) -> Option<Space> {
        Space::of(&self.folder, self.reserve)
    }

    /// Sets room aside for `rows` until the booking is dropped, unless that would touch the reserve.
    pub fn book(&self, rows: &[NewRow]) -> Option<Booking<'_>> {
        let bytes = rows.iter().map(|row| (row.payload.len() as u64 + OVERHEAD_BYTES_PER_ROW) * COPIES).sum();
        let booked = self.booked.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let booking = Booking { disk: self, bytes };
        self.space()
            .is_none_or(|space| space.available.saturating_sub(space.reserve) >= booked)
            .then_some(booking)
    }
}

impl Drop for Booking<'_> {
    fn drop(&mut self) {
        self.disk.booked.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
