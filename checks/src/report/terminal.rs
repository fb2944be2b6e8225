//! The report as lines in a terminal.

use std::path::Path;

use super::{Decision, JSON_FILE, Report, Trial};
use crate::catalogue;
use crate::check::Mode;
use crate::verdict::Verdict;

const CONTROL_MARK: &str = " (control)";

pub fn trial_line(name: &str, mode: Mode, trial: &Trial) -> String {
    let label = if mode.is_control() { format!("{name}{CONTROL_MARK}") } else { name.to_owned() };
    let width = catalogue::name_width() + CONTROL_MARK.len();
    format!("{}  {label:width$} {:5.1} s  {}", trial.finding.verdict, trial.seconds, trial.finding)
}

pub fn summary(report: &Report, folder: &Path) -> String {
    let named = |verdict| {
        let checks = report.checks.iter().filter(|check| check.verdict == verdict);
        checks.map(|check| check.name.as_str()).collect::<Vec<_>>().join(", ")
    };
    let checks = report.checks.iter().filter(|check| check.trial.is_some()).count();
    let controls = report.checks.iter().filter(|check| check.control.trial.is_some()).count();
    let counts = format!("checks passed: {checks}; controls passed: {controls}");
    let verdict = match (report.verdict, &report.stopped) {
        (Decision::Accepted, _) => format!("ACCEPTED: {counts}"),
        (Decision::Partial, _) => format!(
            "PARTIAL: {counts}; checks not run: {}. Only a run of every check can accept a build.",
            report.not_run.len()
        ),
        (Decision::Rejected, _) => format!("REJECTED: failed: {}", named(Verdict::Fail)),
        (Decision::Inconclusive, Some(reason)) => format!("INCONCLUSIVE: {reason}"),
        (Decision::Inconclusive, None) => {
            format!("INCONCLUSIVE: could not tell: {}", named(Verdict::Inconclusive))
        }
    };
    let seconds = report.finished.unwrap_or(report.started).duration_since(report.started).as_secs_f64();
    format!("\n{verdict}\nReport: {} ({seconds:.0} s)", folder.join(JSON_FILE).display())
}
