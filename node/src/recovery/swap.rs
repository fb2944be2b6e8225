//! Puts a new file in the database's place, so that a crash at any point leaves the old one or the new one.
//!
//! A database is up to three files, which cannot be renamed at once. So the swap is decided by one rename, of
//! the finished draft to `NAME.next`. Whoever finds that name, `run` included, does what is left.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;

use crate::engine::Error;
use crate::engine::offline::{self, FileLock, folder_of, sync_folder, with_suffix};

/// What SQLite adds to a database's name. The database itself moves last.
const PARTS: [&str; 4] = ["-wal", "-shm", "-journal", ""];
const SCRATCH: &str = ".recovering";
const NEXT: &str = ".next";
const ASIDE: &str = ".aside";

/// Holds the database's lock, and a scratch folder on its file system.
pub struct Swap {
    path: PathBuf,
    _lock: FileLock,
}

/// Completes a swap that a crash cut short, if there is one.
pub fn finish_interrupted(path: &Path) -> anyhow::Result<()> {
    let path = offline::resolve(path);
    if with_suffix(&path, NEXT).exists() {
        Swap::begin(&path)?;
    }
    Ok(())
}

/// Whether the node or a swap would take a file named `other` for its own.
pub fn is_reserved(path: &Path, other: &Path) -> bool {
    PARTS.iter().chain(&[SCRATCH, NEXT, ASIDE, ".lock"]).any(|suffix| with_suffix(path, suffix) == other)
}

impl Swap {
    pub fn begin(path: &Path) -> anyhow::Result<Self> {
        private_folder(folder_of(path))?;
        let lock = match offline::lock(path) {
            Err(Error::Locked { .. }) => bail!("{} is in use; stop the node first", path.display()),
            lock => lock?,
        };
        let swap = Self { path: path.to_owned(), _lock: lock };
        swap.hand_over(&with_suffix(path, ".lock"))?;
        if fs::exists(with_suffix(path, NEXT))? {
            let set_aside = swap.finish()?;
            tracing::warn!(?set_aside, "completed a restore or reseed that was interrupted");
        }
        let scratch = with_suffix(path, SCRATCH);
        if fs::exists(&scratch)? {
            fs::remove_dir_all(&scratch).with_context(|| format!("cannot clear {}", scratch.display()))?;
        }
        private_folder(&scratch)?;
        swap.hand_over(&scratch)?;
        Ok(swap)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        with_suffix(&self.path, SCRATCH).join(name)
    }

    /// Swaps in `draft`, which is closed. Returns the folder that holds the former file.
    pub fn commit(self, draft: &Path) -> anyhow::Result<Option<PathBuf>> {
        let log = fs::metadata(with_suffix(draft, "-wal"));
        ensure!(!log.is_ok_and(|log| log.len() > 0), "cannot complete the new file; is the disk full?");
        fs::set_permissions(draft, fs::Permissions::from_mode(0o600))?;
        self.hand_over(draft)?;
        File::open(draft)?.sync_all()?;
        rename(draft, &with_suffix(&self.path, NEXT))?;
        self.finish()
    }

    /// Each step can be repeated.
    fn finish(&self) -> anyhow::Result<Option<PathBuf>> {
        let aside = with_suffix(&self.path, ASIDE);
        for part in PARTS.map(|suffix| with_suffix(&self.path, suffix)) {
            if fs::exists(&part)? {
                private_folder(&aside)?;
                rename(&part, &aside.join(part.file_name().unwrap_or_default()))?;
            }
        }
        let dated = with_suffix(&aside, &Timestamp::now().strftime("-%Y%m%dT%H%M%S%.3fZ").to_string());
        let set_aside = fs::exists(&aside)?.then(|| rename(&aside, &dated).map(|()| dated)).transpose()?;
        rename(&with_suffix(&self.path, NEXT), &self.path)?;
        Ok(set_aside)
    }

    /// A file that root made would keep the node's own user out.
    fn hand_over(&self, file: &Path) -> io::Result<()> {
        if !rustix::process::geteuid().is_root() {
            return Ok(());
        }
        let owner = fs::metadata(&self.path).or_else(|_| fs::metadata(folder_of(&self.path)))?;
        chown(file, Some(owner.uid()), Some(owner.gid()))
    }
}

impl Drop for Swap {
    fn drop(&mut self) {
        fs::remove_dir_all(with_suffix(&self.path, SCRATCH)).ok();
    }
}

/// Durably, and never over anything.
fn rename(from: &Path, to: &Path) -> anyhow::Result<()> {
    let failed = || format!("cannot move {} to {}", from.display(), to.display());
    ensure!(!fs::exists(to)?, "{}: that exists", failed());
    fs::rename(from, to).with_context(failed)?;
    Ok([to, from].into_iter().try_for_each(|path| sync_folder(folder_of(path)))?)
}

fn private_folder(path: &Path) -> anyhow::Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}
