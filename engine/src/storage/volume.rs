//! Free space on the volume that holds the file.

use std::path::Path;

const MAX_DEFAULT_RESERVE_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub available: u64,
    /// What new data should leave free, because even deleting takes space before it gives any.
    pub reserve: u64,
}

impl Space {
    /// `None` where the file system does not say; a write then finds out for itself. The default reserve is a
    /// quarter of the volume, and at most 128 MiB.
    pub fn of(folder: &Path, reserve: Option<u64>) -> Option<Self> {
        let volume = rustix::fs::statvfs(folder).ok().filter(|volume| volume.f_blocks > 0)?;
        let bytes = |blocks: u64| blocks.saturating_mul(volume.f_frsize);
        let reserve = reserve.unwrap_or((bytes(volume.f_blocks) / 4).min(MAX_DEFAULT_RESERVE_BYTES));
        Some(Self { available: bytes(volume.f_bavail), reserve })
    }

    /// Close enough to the reserve that history should make way for data.
    pub(crate) fn is_short(self) -> bool {
        self.available < self.reserve.saturating_add(self.reserve / 2)
    }

    /// A spool may dip into the reserve, since sync is what frees it, but must leave room for commits.
    pub(crate) fn has_room_to_spool(self) -> bool {
        self.available > self.reserve / 4
    }
}
