//! The hashes of a finished run's files, in the form that `sha256sum -c` reads.
//!
//! Whoever can change a file can change the manifest too. So the page carries a digest of all the other files,
//! and a signed print of the page ties the signature to them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::{fmt, fs, io};

use anyhow::{Context, Result};
use parking_lot::RwLock;
use sha2::{Digest, Sha256};

use super::folder::EVIDENCE;
use super::{HTML_FILE, JSON_FILE, JUNIT_FILE, Report};
use crate::verdict::printable;

const FILE: &str = "manifest.sha256";
pub(super) const OWN_FILES: [&str; 4] = [JSON_FILE, JUNIT_FILE, HTML_FILE, FILE];

static SEALING: RwLock<()> = RwLock::new(());

/// SHA-256 by path within the run's folder.
pub(super) struct Manifest(BTreeMap<String, String>);

impl Manifest {
    fn of(folder: &Path) -> Result<Self> {
        let mut hashes = BTreeMap::new();
        let mut waiting = [JSON_FILE, JUNIT_FILE, HTML_FILE, EVIDENCE].map(String::from).to_vec();
        while let Some(name) = waiting.pop() {
            let path = folder.join(&name);
            let mut visit = || -> io::Result<()> {
                let kind = fs::symlink_metadata(&path)?.file_type();
                if kind.is_dir() {
                    for entry in fs::read_dir(&path)? {
                        waiting.push(format!("{name}/{}", entry?.file_name().display()));
                    }
                } else {
                    hashes.insert(
                        name.clone(),
                        if kind.is_file() { hash_file(&path)? } else { "not a file".into() },
                    );
                }
                Ok(())
            };
            match visit() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                visited => visited.with_context(|| format!("cannot read {}", path.display()))?,
            }
        }
        Ok(Self(hashes))
    }

    fn text(&self, wanted: impl Fn(&str) -> bool) -> String {
        self.0
            .iter()
            .filter(|(name, _)| wanted(name))
            .map(|(name, hash)| format!("{hash}  {name}\n"))
            .collect()
    }

    /// Of every file but the page, which shows it.
    pub fn digest(&self) -> String {
        hex::encode(Sha256::digest(self.text(|name| name != HTML_FILE)))
    }

    pub fn files_in<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a Path> {
        self.0.keys().map(Path::new).filter(move |path| path.parent() == Some(folder))
    }
}

fn hash_file(path: &Path) -> io::Result<String> {
    let (mut file, mut hash, mut buffer) = (fs::File::open(path)?, Sha256::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hash.finalize())),
            length => hash.update(&buffer[..length]),
        }
    }
}

/// Hashes the folder, has the page written, and then writes the manifest.
pub(super) fn seal(folder: &Path, write_page: impl FnOnce(&Manifest) -> Result<()>) -> Result<()> {
    let _sealing = SEALING.write();
    let mut manifest = Manifest::of(folder)?;
    write_page(&manifest)?;
    manifest.0.insert(HTML_FILE.into(), hash_file(&folder.join(HTML_FILE))?);
    let path = folder.join(FILE);
    fs::write(&path, manifest.text(|_| true)).with_context(|| format!("cannot write {}", path.display()))
}

/// An interrupted run is sealed while its trials still run, and they must not add to it afterwards.
pub fn unless_sealed<T>(trial_folder: &Path, write: impl FnOnce() -> T) -> Option<T> {
    let _writing = SEALING.read();
    let is_sealed = trial_folder.ancestors().nth(2).is_some_and(|run| run.join(FILE).exists());
    (!is_sealed).then(write)
}

pub struct Verification {
    pub problems: Vec<String>,
    pub digest: String,
    files: usize,
    /// The digest cannot cover the page that shows it, so the reader is given the page's claims to compare.
    report: Option<Report>,
}

pub fn verify(folder: &Path) -> Result<Verification> {
    let path = folder.join(FILE);
    let text = fs::read_to_string(&path)
        .with_context(|| format!("no finished run: cannot read {}", path.display()))?;
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().is_empty());
    // A line that is not a hash and a name then shows as a missing file.
    let listed: BTreeMap<_, _> =
        lines.map(|line| line.split_once("  ").map_or((line, ""), |(hash, name)| (name, hash))).collect();
    let found = Manifest::of(folder)?;

    let owed = [JSON_FILE, JUNIT_FILE, HTML_FILE];
    let names: BTreeSet<_> =
        listed.keys().copied().chain(found.0.keys().map(String::as_str)).chain(owed).collect();
    let problem = |name: &str| match (listed.get(name), found.0.get(name)) {
        (_, None) => Some(format!("missing: {name}")),
        (None, _) => Some(format!("added: {name}")),
        (Some(then), Some(now)) => (then != now).then(|| format!("changed: {name}")),
    };
    Ok(Verification {
        problems: names.into_iter().filter_map(problem).collect(),
        digest: found.digest(),
        files: listed.len(),
        report: fs::read(folder.join(JSON_FILE)).ok().and_then(|json| serde_json::from_slice(&json).ok()),
    })
}

impl fmt::Display for Verification {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { problems, digest, files, report } = self;
        if problems.is_empty() {
            writeln!(formatter, "Intact: {files} files match the manifest.\nEvidence digest: {digest}")?;
            let Some(report) = report else {
                return writeln!(formatter, "This gate cannot read the verdict in {JSON_FILE}.");
            };
            let (word, sentence) = report.headline();
            writeln!(
                formatter,
                "The signed page must say the same as this:\n{word}: {}",
                printable(&sentence)
            )?;
            return report.inputs.iter().try_for_each(|input| {
                writeln!(formatter, "{}", printable(&format!("{}  {}", input.sha256, input.name)))
            });
        }
        problems.iter().try_for_each(|problem| writeln!(formatter, "{}", printable(problem)))?;
        writeln!(formatter, "ALTERED: this is not what the gate wrote.")
    }
}
