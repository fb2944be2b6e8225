//! Judges saved evidence again, with no rig. It writes nothing.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use super::aftermath::{AFTERMATH_FILE, Aftermath};
use super::trial::{EVIDENCE_FILE, OBJECTION_FILE};
use crate::check::Mode;
use crate::registry;
use crate::report::Decision;
use crate::report::folder::EVIDENCE;
use crate::report::timeline::HISTORY_FILE;
use crate::verdict::{Finding, Judgement, Objection, Verdict, printable};

/// Takes a run's folder, its `evidence` folder or one trial's. Returns a line for each trial, and the verdict.
pub fn of(folder: &Path) -> Result<(String, Decision)> {
    let trials = trials(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    ensure!(!trials.is_empty(), "{} holds no evidence; name the folder that a run wrote", folder.display());
    let (mut lines, mut worst) = (String::new(), Verdict::Pass);
    for trial in trials {
        let label = trial.file_name().unwrap_or_default().to_string_lossy();
        let finding = judge(&label, &trial)?;
        lines += &format!("{}  {}  {finding}\n", finding.verdict, printable(&label));
        worst = worst.max(finding.verdict);
    }
    let decision = match worst {
        Verdict::Pass => Decision::Partial,
        Verdict::Inconclusive => Decision::Inconclusive,
        Verdict::Fail => Decision::Rejected,
    };
    Ok((lines, decision))
}

fn trials(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let folder = folder.canonicalize()?;
    if [EVIDENCE_FILE, HISTORY_FILE].iter().any(|file| folder.join(file).exists()) {
        return Ok(vec![folder]);
    }
    let evidence = if folder.ends_with(EVIDENCE) { folder } else { folder.join(EVIDENCE) };
    if !evidence.is_dir() {
        return Ok(Vec::new());
    }
    let mut trials =
        fs::read_dir(evidence)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    trials.retain(|path| path.is_dir());
    trials.sort();
    Ok(trials)
}

fn judge(label: &str, folder: &Path) -> Result<Finding> {
    let (name, mode) =
        label.strip_suffix("-control").map_or((label, Mode::Check), |name| (name, Mode::Control));
    let check = registry::find(name).context("a trial's folder has to keep the name of its check")?;
    let own = match read::<Finding>(folder, OBJECTION_FILE) {
        Ok(objection) if objection.verdict != Verdict::Pass => objection,
        _ => Finding::from(read(folder, EVIDENCE_FILE).and_then(|evidence| (check.judge)(&evidence))),
    };
    let own = if mode.is_control() { own.of_control(check.control.breaks) } else { own };
    Ok(match read::<Aftermath>(folder, AFTERMATH_FILE) {
        Ok(aftermath) => aftermath.weigh(own, (check.injects_io_errors)(mode)),
        Err(objection) => own.and(Err(objection)),
    })
}

fn read<T: DeserializeOwned>(folder: &Path, name: &str) -> Judgement<T> {
    let parse = || {
        let text = fs::read_to_string(folder.join(name))?;
        anyhow::Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))?)
    };
    parse().map_err(|error| Objection::Inconclusive(format!("cannot read {name}: {error}")))
}
