//! What a run found. [`Report`] is `report.json`, and every other form is drawn from it.

pub mod folder;
mod html;
mod junit;
pub mod manifest;
mod provenance;
pub mod terminal;
#[cfg(test)]
mod tests;
pub mod timeline;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::provenance::{Fingerprint, Host, Setting, Treatment};
use crate::check::{Entry, Mode};
use crate::registry::CHECKS;
use crate::subject::Subject;
use crate::verdict::{Finding, Verdict};

pub const JSON_FILE: &str = "report.json";
pub const JUNIT_FILE: &str = "junit.xml";
pub const HTML_FILE: &str = "report.html";

/// What no run can show, whatever it is given.
const BEYOND_THE_RIG: [&str; 4] = [
    "The plant's hosts, disks, network, clocks, secrets and certificates, its central SQL and its historian. Run \
     `localdb-node preflight` there.",
    "That your historian drops repeats by their id. Delivery is at least once: a failover or a partition sends \
     some alarms twice.",
    "Your apply command, and the server that reads the artifact.",
    "Loss of power: a kill ends the process, not the machine.",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// Every check that applies to these inputs ran and passed, and so did every control that ran.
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
    /// Why the build or a configuration was rejected before any check.
    pub refusal: Option<String>,
    pub gate_version: String,
    pub host: Host,
    pub inputs: Vec<Fingerprint>,
    pub configurations: Vec<Treatment>,
    /// The node's image, tagged by its content.
    pub node_image: Option<String>,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub checks: Vec<CheckReport>,
    /// The checks that this run was not asked to run.
    pub not_run: Vec<String>,
    pub not_tested: Vec<String>,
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
    pub trial: Option<Trial>,
}

/// One scenario on one rig: a check, or its control.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trial {
    #[serde(flatten)]
    pub finding: Finding,
    pub seconds: f64,
    /// The settings that the trial changed, before the nodes started and while it ran.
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
    pub fn new(entries: &[&Entry], modes: &[Mode], subject: &Subject) -> Self {
        let awaited = |mode| modes.contains(&mode).then(Trial::awaited);
        let checks: Vec<_> = entries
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
                    trial: awaited(Mode::Control),
                },
            })
            .collect();
        let will_run = |name: &str| checks.iter().any(|check| check.name == name && check.trial.is_some());
        let applicable = CHECKS.iter().filter(|check| check.needs().is_none_or(|input| subject.has(input)));
        let not_run: Vec<_> =
            applicable.map(|check| check.name.to_owned()).filter(|name| !will_run(name)).collect();

        let mut not_tested = Vec::new();
        if !not_run.is_empty() {
            not_tested.push(format!("The checks that this run left out: {}.", not_run.join(", ")));
        }
        if !modes.contains(&Mode::Control) {
            not_tested.push("That each check is able to fail: --controls was not given.".into());
        }
        not_tested.extend(BEYOND_THE_RIG.map(String::from));
        Self {
            verdict: Decision::Inconclusive,
            stopped: None,
            refusal: None,
            gate_version: env!("CARGO_PKG_VERSION").into(),
            host: Host::this(),
            inputs: subject.fingerprints.clone(),
            configurations: Vec::new(),
            node_image: None,
            started: Timestamp::now(),
            finished: None,
            not_run,
            not_tested,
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
            _ if self.refusal.is_some() => Decision::Rejected,
            Some(Verdict::Fail) => Decision::Rejected,
            Some(Verdict::Pass) if stopped.is_none() && self.not_run.is_empty() => Decision::Accepted,
            Some(Verdict::Pass) if stopped.is_none() => Decision::Partial,
            _ => Decision::Inconclusive,
        };
        self.stopped = stopped;
        self.finished = Some(Timestamp::now());
    }

    /// The verdict's word, and the sentence that goes with it.
    pub fn headline(&self) -> (&'static str, String) {
        let named = |verdict| {
            let checks = self.checks.iter().filter(|check| check.verdict == verdict);
            checks.map(|check| check.name.as_str()).collect::<Vec<_>>().join(", ")
        };
        let checks = self.checks.iter().filter(|check| check.trial.is_some()).count();
        let controls = self.checks.iter().filter(|check| check.control.trial.is_some()).count();
        let counts = match controls {
            0 => format!("checks passed: {checks}; controls not run"),
            _ => format!("checks passed: {checks}; controls passed: {controls}"),
        };
        match self.verdict {
            Decision::Accepted => ("ACCEPTED", counts),
            Decision::Partial => (
                "PARTIAL",
                format!(
                    "{counts}; checks not run: {}. Only a run of every check can accept a build.",
                    self.not_run.len()
                ),
            ),
            Decision::Rejected => {
                ("REJECTED", self.refusal.clone().unwrap_or(format!("failed: {}", named(Verdict::Fail))))
            }
            Decision::Inconclusive => (
                "INCONCLUSIVE",
                self.stopped.clone().unwrap_or(format!("could not tell: {}", named(Verdict::Inconclusive))),
            ),
        }
    }

    /// Writes the other forms of a finished and saved report, and seals the folder with a manifest.
    pub fn publish(&self, folder: &Path) -> Result<()> {
        let write = |name: &str, text: String| {
            let path = folder.join(name);
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
        };
        write(JUNIT_FILE, junit::render(self)?)?;
        manifest::seal(folder, |evidence| write(HTML_FILE, html::render(self, folder, evidence)?))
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
