//! The report as JUnit XML. An inconclusive trial is an error, so that no CI takes it for a pass.

use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{Report, Trial};
use crate::verdict::{Verdict, printable};

const SUITE: &str = "localdb-gate";

pub fn render(report: &Report) -> Result<String> {
    let mut suite = TestSuite::new(SUITE);
    suite.add_property(("verdict", report.headline().0));
    for (reason, kind) in
        [(&report.refusal, NonSuccessKind::Failure), (&report.stopped, NonSuccessKind::Error)]
    {
        suite.add_test_cases(
            reason.as_ref().map(|reason| case("run", unsuccessful(kind, &printable(reason)))),
        );
    }
    for check in &report.checks {
        let trials =
            [(check.name.clone(), &check.trial), (format!("{}-control", check.name), &check.control.trial)];
        for (name, trial) in trials {
            suite.add_test_cases(trial.as_ref().map(|trial| match report.refusal {
                Some(_) => case(&name, TestCaseStatus::skipped()),
                None => of_trial(&name, trial),
            }));
        }
    }
    suite.add_test_cases(report.not_run.iter().map(|name| case(name, TestCaseStatus::skipped())));

    let mut document = quick_junit::Report::new(SUITE);
    document.add_test_suite(suite);
    Ok(document.to_string()?)
}

fn of_trial(name: &str, Trial { finding, seconds, .. }: &Trial) -> TestCase {
    let status = match finding.verdict {
        Verdict::Pass => TestCaseStatus::success(),
        Verdict::Fail => unsuccessful(NonSuccessKind::Failure, &finding.to_string()),
        Verdict::Inconclusive => unsuccessful(NonSuccessKind::Error, &finding.to_string()),
    };
    let mut case = case(name, status);
    case.set_time(Duration::from_secs_f64(*seconds)).set_system_out(finding.to_string());
    case
}

fn case(name: &str, status: TestCaseStatus) -> TestCase {
    let mut case = TestCase::new(name, status);
    case.set_classname(SUITE);
    case
}

fn unsuccessful(kind: NonSuccessKind, message: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_message(message);
    status
}
