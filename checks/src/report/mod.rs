//! What a run found. [`Report`] is `report.json`, and every other form is drawn from it.

pub mod folder;
pub mod terminal;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::check::{Entry, Mode};
use crate::registry::CHECKS;
use crate::verdict::{Finding, Verdict};

pub const JSON_FILE: &str = "report.json";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// Every check in the registry ran and passed, and so did every control that ran.
    Accepted,
    /// All that was asked for passed, but that was not every check.
    Partial,
    Rejected,
    /// Nothing failed, but something was inconclusive or never ran.
    Inconclusive,
}

impl Decision {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Accepted | Self::Partial => 0,
            Self::Rejected => 1,
            Self::Inconclusive => 2,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub verdict: Decision,
    /// Why the run ended early, if it did.
    pub stopped: Option<String>,
    pub gate_version: String,
    /// The node's image, tagged by its content.
    pub node_image: Option<String>,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub checks: Vec<CheckReport>,
    /// The checks that this run was not asked to run.
    pub not_run: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CheckReport {
    pub name: String,
    /// The worst of the trials that were asked for. One that has not run is inconclusive.
    pub verdict: Verdict,
    pub promise: String,
    pub method: String,
    pub trial: Option<Trial>,
    pub control: ControlReport,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ControlReport {
    pub sabotage: String,
    pub breaks: String,
    pub alters_evidence: bool,
    pub trial: Option<Trial>,
}

/// One scenario on one rig: a check, or its control.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trial {
    #[serde(flatten)]
    pub finding: Finding,
    pub seconds: f64,
    /// The settings with which the nodes first started, where they differ from the rig's.
    pub overrides: Vec<String>,
    pub injected_io_errors: bool,
    /// The folder of its evidence, relative to the report. None if the trial never ran.
    pub evidence: Option<PathBuf>,
}

impl Trial {
    fn awaited() -> Self {
        Self {
            finding: Finding { verdict: Verdict::Inconclusive, broken: None, observed: "did not run".into() },
            seconds: 0.0,
            overrides: Vec::new(),
            injected_io_errors: false,
            evidence: None,
        }
    }
}

impl Report {
    /// A report in which every trial that is asked for is still inconclusive.
    pub fn new(checks: &[&Entry], modes: &[Mode]) -> Self {
        let awaited = |mode| modes.contains(&mode).then(Trial::awaited);
        let checks: Vec<_> = checks
            .iter()
            .map(|check| CheckReport {
                name: check.name.into(),
                verdict: Verdict::Inconclusive,
                promise: check.promise.into(),
                method: check.method.into(),
                trial: awaited(Mode::Check),
                control: ControlReport {
                    sabotage: check.control.sabotage.into(),
                    breaks: check.control.breaks.into(),
                    alters_evidence: check.control_alters_evidence,
                    trial: awaited(Mode::Control),
                },
            })
            .collect();
        let will_run = |name: &str| checks.iter().any(|check| check.name == name && check.trial.is_some());
        Self {
            verdict: Decision::Inconclusive,
            stopped: None,
            gate_version: env!("CARGO_PKG_VERSION").into(),
            node_image: None,
            started: Timestamp::now(),
            finished: None,
            not_run: CHECKS
                .iter()
                .map(|check| check.name.to_owned())
                .filter(|name| !will_run(name))
                .collect(),
            checks,
        }
    }

    pub fn record(&mut self, name: &str, mode: Mode, trial: Trial) {
        let check = self.checks.iter_mut().find(|check| check.name == name).expect("only listed checks run");
        match mode {
            Mode::Check => check.trial = Some(trial),
            Mode::Control => check.control.trial = Some(trial),
        }
        let trials = check.trial.iter().chain(&check.control.trial);
        check.verdict = trials.map(|trial| trial.finding.verdict).max().unwrap_or(Verdict::Inconclusive);
    }

    /// Gives the verdict. Until then it is inconclusive, which is what a killed run leaves on disk.
    pub fn finish(&mut self, stopped: Option<String>) {
        self.verdict = match self.checks.iter().map(|check| check.verdict).max() {
            Some(Verdict::Fail) => Decision::Rejected,
            Some(Verdict::Pass) if stopped.is_none() && self.not_run.is_empty() => Decision::Accepted,
            Some(Verdict::Pass) if stopped.is_none() => Decision::Partial,
            _ => Decision::Inconclusive,
        };
        self.stopped = stopped;
        self.finished = Some(Timestamp::now());
    }

    /// Replaces `report.json` in one step, so that it is never seen half written.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let path = folder.join(JSON_FILE);
        let draft = path.with_extension("json.new");
        fs::write(&draft, serde_json::to_string_pretty(self)? + "\n")
            .and_then(|()| fs::rename(&draft, &path))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
