//! The checks of what plants do to a pair: partitions, old copies, wrong clocks, full disks, and all at once.

pub mod chaos;
pub mod clock_skew;
pub mod cloned_node;
pub mod disk_full;
pub mod key_rotation;
pub mod long_absence;
pub mod partition_heal;
pub mod restored_backup;
mod reunion;
pub mod snapshot_resync;
mod stale_file;
pub mod wire_privacy;
