//! Where a run keeps its report and evidence. No run ever writes into another's folder.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

/// Creates `PARENT/LABEL-TIME`, numbered if that is taken.
pub fn create_under(parent: &Path, label: &str) -> Result<PathBuf> {
    fs::create_dir_all(parent).with_context(|| format!("cannot create {}", parent.display()))?;
    let stem = format!("{label}-{}", Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
    let mut folder = parent.join(&stem);
    let mut number = 1;
    loop {
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                number += 1;
                folder = parent.join(format!("{stem}-{number}"));
            }
            created => {
                created.with_context(|| format!("cannot create {}", folder.display()))?;
                return Ok(folder);
            }
        }
    }
}

/// Takes the folder that the user named, unless an earlier run has written there.
pub fn claim(folder: &Path) -> Result<PathBuf> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    // Creating the evidence folder is the claim, so two runs that start together cannot both have it.
    let claimed = super::manifest::OWN_FILES.iter().all(|name| !folder.join(name).exists())
        && match fs::create_dir(folder.join(EVIDENCE)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
            created => {
                created.map(|()| true).with_context(|| format!("cannot write in {}", folder.display()))?
            }
        };
    ensure!(
        claimed,
        "{} already holds a run, which is never overwritten; name another folder",
        folder.display()
    );
    Ok(folder.to_owned())
}

/// The folder, beside the report, that holds one folder for each trial.
pub const EVIDENCE: &str = "evidence";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_in_the_same_second_get_their_own_folders() {
        let out = tempfile::tempdir().unwrap();
        let folders: std::collections::BTreeSet<_> =
            (0..3).map(|_| create_under(out.path(), "gate").unwrap()).collect();
        assert_eq!(folders.len(), 3);
    }

    #[test]
    fn a_named_folder_serves_one_run() {
        let out = tempfile::tempdir().unwrap();
        let folder = out.path().join("site a/acceptance");
        assert_eq!(claim(&folder).unwrap(), folder);
        assert!(claim(&folder).unwrap_err().to_string().contains("already holds a run"));
    }
}
