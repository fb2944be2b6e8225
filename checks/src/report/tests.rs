use super::*;

fn all() -> Vec<&'static Entry> {
    CHECKS.iter().collect()
}

fn trial(verdict: Verdict) -> Trial {
    Trial { finding: Finding { verdict, broken: None, observed: "seen".into() }, ..Trial::awaited() }
}

fn passing(checks: &[&Entry], modes: &[Mode]) -> Report {
    let mut report = Report::new(checks, modes);
    for (check, mode) in checks.iter().flat_map(|check| modes.iter().map(move |mode| (check, mode))) {
        report.record(check.name, *mode, trial(Verdict::Pass));
    }
    report
}

/// The decision, the exit code, and whether the terminal says the word that an operator looks for.
fn ending(mut report: Report, stopped: Option<&str>) -> (Decision, u8, bool) {
    report.finish(stopped.map(String::from));
    let says_accepted = terminal::summary(&report, Path::new("out")).contains("ACCEPTED");
    (report.verdict, report.verdict.exit_code(), says_accepted)
}

#[test]
fn a_full_run_that_passes_is_accepted() {
    assert_eq!(ending(passing(&all(), &[Mode::Check]), None), (Decision::Accepted, 0, true));
    assert_eq!(ending(passing(&all(), &[Mode::Check, Mode::Control]), None), (Decision::Accepted, 0, true));
}

#[test]
fn a_filtered_run_or_the_controls_alone_accept_nothing() {
    assert_eq!(ending(passing(&all()[1..], &[Mode::Check]), None), (Decision::Partial, 0, false));
    assert_eq!(ending(passing(&all(), &[Mode::Control]), None), (Decision::Partial, 0, false));
}

#[test]
fn an_interrupted_or_empty_run_is_inconclusive() {
    let inconclusive = (Decision::Inconclusive, 2, false);
    assert_eq!(ending(passing(&all(), &[Mode::Check]), Some("interrupted")), inconclusive);
    assert_eq!(ending(Report::new(&all(), &[Mode::Check]), None), inconclusive);
    assert_eq!(ending(Report::new(&[], &[Mode::Check]), None), inconclusive);
}

#[test]
fn a_failure_outranks_an_inconclusive_check_and_a_failed_control_counts() {
    let mut report = passing(&all(), &[Mode::Check, Mode::Control]);
    report.record("metrics", Mode::Check, trial(Verdict::Inconclusive));
    assert_eq!(ending(report.clone(), None), (Decision::Inconclusive, 2, false));

    report.record("convergence", Mode::Control, trial(Verdict::Fail));
    assert_eq!(ending(report, None), (Decision::Rejected, 1, false));
}

#[test]
fn a_killed_run_leaves_a_report_that_accepts_nothing() {
    let folder = tempfile::tempdir().unwrap();
    passing(&all(), &[Mode::Check]).save(folder.path()).unwrap();

    let saved: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.path().join(JSON_FILE)).unwrap()).unwrap();
    assert_eq!(saved["verdict"], "inconclusive");
    assert_eq!(saved["checks"][0]["name"], "convergence");
    assert_eq!(saved["checks"][0]["verdict"], "pass");
}
