//! Reading an operator's files, as plain bytes. SQLite never opens them: even read-only, it would create files.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::scenario::legacy::Parts;

/// Above the node's own limit, so that it is the node that refuses a file which is merely too large.
pub const MAX_CONFIGURATION_MIB: u64 = 1;
pub const MAX_ARTIFACT_MIB: u64 = 512;
const MAX_LEGACY_MIB: u64 = 256;

pub fn open(path: &Path) -> Result<File> {
    let unreadable = || format!("cannot read {}", path.display());
    ensure!(fs::metadata(path).with_context(unreadable)?.is_file(), "{} is not a file", path.display());
    File::open(path).with_context(unreadable)
}

pub fn read(path: &Path, limit_mib: u64) -> Result<Vec<u8>> {
    let mut file = open(path)?;
    ensure!(
        file.metadata()?.len() <= limit_mib << 20,
        "{} is over the limit of {limit_mib} MiB",
        path.display()
    );
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes)
}

/// A database with its logs, which may hold its newest rows.
pub fn read_database(path: &Path) -> Result<Parts> {
    // The logs lie beside the file itself, not beside a link to it.
    let real = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
    let copy = || -> Result<Parts> {
        let parts = ["", "-wal", "-journal"].map(|suffix| (suffix, with_suffix(&real, suffix)));
        let present = parts.into_iter().filter(|(_, path)| path.exists());
        present.map(|(suffix, path)| Ok((suffix, read(&path, MAX_LEGACY_MIB)?))).collect()
    };
    let parts = copy()?;
    ensure!(parts == copy()?, "{} is being written; give the gate a backup of it", path.display());
    Ok(parts)
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
