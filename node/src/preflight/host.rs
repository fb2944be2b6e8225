//! The volume that holds the data folder, or will.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access, statfs, statvfs};

use super::{Finding, Verdict, go_if};
use crate::config::Config;
use crate::engine::offline;

const MIB: u64 = 1 << 20;
/// The most that intake leaves free, and as much again to store alarms in.
const LEAST_FREE_BYTES: u64 = 256 * MIB;

/// By the magic numbers of `statfs(2)`.
const LOCAL: [(u32, &str); 6] = [
    (0xEF53, "ext4"),
    (0x5846_5342, "XFS"),
    (0x9123_683E, "Btrfs"),
    (0x2FC1_2FC1, "ZFS"),
    (0xF2F5_2010, "F2FS"),
    (0x794C_7630, "overlayfs"),
];
const SHARED: [(u32, &str); 9] = [
    (0x6969, "NFS"),
    (0x517B, "SMB"),
    (0xFF53_4D42, "CIFS"),
    (0xFE53_4D42, "SMB2"),
    (0x00C3_6400, "CephFS"),
    (0x0102_1997, "9P"),
    (0x5346_414F, "AFS"),
    (0x0116_1970, "GFS2"),
    (0x7461_636F, "OCFS2"),
];
const IN_MEMORY: [(u32, &str); 2] = [(0x0102_1994, "tmpfs"), (0x8584_58F6, "ramfs")];

pub fn free_space(config: &Config) -> Finding {
    let folder = nearest_folder(config);
    let free = match statvfs(&folder) {
        Ok(volume) => volume.f_bavail.saturating_mul(volume.f_frsize),
        Err(error) => return unexamined(&folder, error),
    };
    // A full round is spooled to a file, and then passes through the log.
    let needed = LEAST_FREE_BYTES + 2 * fs::metadata(&config.local_db.path).map_or(0, |file| file.len());
    let detail = format!("{} MiB free, {} MiB needed", free / MIB, needed / MIB);
    go_if(free >= needed, detail.clone(), detail)
}

pub fn file_system(config: &Config) -> Finding {
    let folder = nearest_folder(config);
    if !folder.is_dir() {
        return (Verdict::NoGo, format!("{} is not a folder", folder.display()));
    }
    if let Err(error) = access(&folder, Access::WRITE_OK) {
        return (Verdict::NoGo, format!("this user cannot write in {}: {error}", folder.display()));
    }
    match statfs(&folder) {
        Ok(volume) => judge(volume.f_type as u32),
        Err(error) => unexamined(&folder, error),
    }
}

fn judge(magic: u32) -> Finding {
    let name = |kinds: &[(u32, &'static str)]| kinds.iter().find(|kind| kind.0 == magic).map(|kind| kind.1);
    if let Some(name) = name(&LOCAL) {
        (Verdict::Go, format!("{name}, which is local"))
    } else if let Some(name) = name(&SHARED) {
        (Verdict::NoGo, format!("{name} is a network file system, on which SQLite's log is not safe"))
    } else if let Some(name) = name(&IN_MEMORY) {
        (Verdict::NoGo, format!("{name} is held in memory, so a reboot would lose every buffered alarm"))
    } else {
        (Verdict::NotProven, format!("file system type {magic:#x} is not one known to be local"))
    }
}

fn nearest_folder(config: &Config) -> PathBuf {
    let path = offline::resolve(&config.local_db.path);
    path.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(&path).to_owned()
}

fn unexamined(folder: &Path, error: rustix::io::Errno) -> Finding {
    (Verdict::NotProven, format!("cannot examine {}: {error}", folder.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_local_disk_is_go() {
        let [ext4, nfs, tmpfs, fuse] = [0xEF53, 0x6969, 0x0102_1994, 0x6573_5546].map(|magic| judge(magic).0);
        assert_eq!([ext4, nfs, tmpfs, fuse], [Verdict::Go, Verdict::NoGo, Verdict::NoGo, Verdict::NotProven]);
    }
}
