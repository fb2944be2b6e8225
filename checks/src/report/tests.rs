use serde_json::json;

use super::*;

fn all() -> Vec<&'static Entry> {
    CHECKS.iter().collect()
}

fn trial(verdict: Verdict) -> Trial {
    Trial { finding: Finding { verdict, broken: None, observed: "seen".into() }, ..Trial::awaited() }
}

fn passing(checks: &[&Entry], modes: &[Mode]) -> Report {
    let mut report = Report::new(checks, modes, &Subject::default());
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
    assert_eq!(ending(Report::new(&all(), &[Mode::Check], &Subject::default()), None), inconclusive);
    assert_eq!(ending(Report::new(&[], &[Mode::Check], &Subject::default()), None), inconclusive);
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

#[test]
fn a_check_that_needs_an_input_is_owed_only_if_that_was_given() {
    let usual: Vec<_> = all().into_iter().filter(|check| check.needs().is_none()).collect();
    assert_eq!(ending(passing(&usual, &[Mode::Check]), None).0, Decision::Accepted);

    let mut subject = Subject::default();
    subject.inputs.previous_node = Some(localdb_rig::NodeSource::Beside);
    assert_eq!(Report::new(&usual, &[Mode::Check], &subject).not_run, ["rolling_upgrade"]);
}

const HOSTILE: &str = "</td><script>alert(1)</script> {{ 7 * 7 }} ]]> \u{1b}[2J";

/// A sealed folder in which one check failed, quoting hostile text.
fn published() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let evidence = Path::new("evidence/metrics");
    fs::create_dir_all(folder.path().join(evidence)).unwrap();
    fs::write(folder.path().join(evidence).join("site-a-1.log"), "started").unwrap();

    let mut report = passing(&all(), &[Mode::Check]);
    let finding =
        Finding { verdict: Verdict::Fail, broken: Some("it parses".into()), observed: HOSTILE.into() };
    let failed = Trial {
        finding,
        evidence: Some(evidence.into()),
        overrides: vec![HOSTILE.into()],
        ..Trial::awaited()
    };
    report.record("metrics", Mode::Check, failed);
    report.finish(None);
    report.save(folder.path()).and_then(|()| report.publish(folder.path())).unwrap();
    folder
}

#[test]
fn the_page_opens_with_the_verdict_keeps_text_as_text_and_loads_nothing() {
    let page = fs::read_to_string(published().path().join(HTML_FILE)).unwrap();
    let body = page.split_once("<body>").unwrap().1;
    assert!(body.find("REJECTED").unwrap() < body.find("convergence").unwrap());
    assert!(body.contains("&lt;script&gt;") && body.contains("{{ 7 * 7 }}") && body.contains("site-a-1.log"));
    for forbidden in ["<script", "src=", "<link", "http://", "https://", "ACCEPTED"] {
        assert!(!page.contains(forbidden), "{forbidden}");
    }
}

#[test]
fn every_part_of_the_page_finds_its_data() {
    let folder = tempfile::tempdir().unwrap();
    let evidence = Path::new("evidence/metrics");
    let save = |name, json: serde_json::Value| {
        fs::create_dir_all(folder.path().join(evidence)).unwrap();
        fs::write(folder.path().join(evidence).join(name), json.to_string()).unwrap();
    };
    let at = "2027-01-02T08:15:00Z";
    let kill = json!({"began": at, "ended": at, "kind": "fault", "action": "kill", "services": ["site-a-1"]});
    save(timeline::HISTORY_FILE, json!(vec![kill; 31]));
    save(timeline::READINGS_FILE, json!([{"at": at, "node": "site-a-1", "backlog": 4, "pending": 2}]));

    let mut report = passing(&all(), &[Mode::Check, Mode::Control]);
    for mode in [Mode::Check, Mode::Control] {
        let (evidence, overrides) = (Some(evidence.into()), vec![format!("set node.roles in {mode:?}")]);
        let trial = Trial { evidence, overrides, injected_io_errors: true, ..trial(Verdict::Pass) };
        report.record("metrics", mode, trial);
    }
    let setting = |key: &str| Setting { key: key.into(), value: "7".into() };
    report.configurations.push(Treatment {
        file: "press.yaml".into(),
        runs_as: vec![localdb_rig::A1],
        node: Some("press-1".into()),
        cluster: None,
        tuning: vec![setting("node.roles"), setting("redundancy.mode")],
        swaps: vec![setting("node.name")],
    });
    report.not_tested.push("redundancy.mode: 7 was overridden".into());
    report
        .inputs
        .push(Fingerprint { version: Some("0.1".into()), ..Fingerprint::of("Build", evidence, b"") });
    let page = |report: &mut Report, stopped: Option<&str>| {
        report.finish(stopped.map(String::from));
        report.publish(folder.path()).unwrap();
        fs::read_to_string(folder.path().join(HTML_FILE)).unwrap()
    };

    let accepted = page(&mut report, None);
    for part in
        ["Sync backlog", "and 1 more", "press-1", "overridden; see", "not in metrics", "Further overrides"]
    {
        assert!(accepted.contains(part), "{part}");
    }
    report.refusal = Some("the node refuses press.yaml".into());
    assert!(page(&mut report, Some("it was interrupted")).contains("Also, it was interrupted."));
    assert!(page(&mut passing(&all(), &[Mode::Control]), None).contains("PARTIAL"));
}

#[test]
fn junit_counts_the_failure_and_keeps_text_as_text() {
    let xml = fs::read_to_string(published().path().join(JUNIT_FILE)).unwrap();
    assert!(
        xml.contains(r#"failures="1""#) && xml.contains("&lt;script&gt;") && !xml.contains('\u{1b}'),
        "{xml}"
    );
}

#[test]
fn verify_names_what_was_changed_removed_or_added() {
    let folder = published();
    let path = |name| folder.path().join(name);
    let intact = manifest::verify(folder.path()).unwrap();
    assert_eq!(intact.problems, [""; 0]);
    assert!(fs::read_to_string(path(HTML_FILE)).unwrap().contains(&intact.digest));

    fs::write(path("signed.pdf"), "beside the report, and no part of it").unwrap();
    fs::write(path(HTML_FILE), "ACCEPTED").unwrap();
    fs::rename(path("evidence/metrics/site-a-1.log"), path("evidence/metrics/other.log")).unwrap();
    let altered = manifest::verify(folder.path()).unwrap();
    let expected = [
        "added: evidence/metrics/other.log",
        "missing: evidence/metrics/site-a-1.log",
        "changed: report.html",
    ];
    assert_eq!(altered.problems, expected);
    assert_ne!(altered.digest, intact.digest);
}

#[test]
fn verify_gives_the_true_verdict_though_page_and_manifest_were_both_rewritten() {
    let folder = published();
    let forge = |_: &_| Ok(fs::write(folder.path().join(HTML_FILE), "ACCEPTED")?);
    manifest::seal(folder.path(), forge).unwrap();

    let said = manifest::verify(folder.path()).unwrap().to_string();
    assert!(said.contains("REJECTED: failed") && !said.contains("ACCEPTED"), "{said}");
}

#[test]
fn a_trial_that_outlives_its_run_adds_nothing_to_the_sealed_folder() {
    let folder = published();
    assert!(manifest::unless_sealed(&folder.path().join("evidence/late"), || ()).is_none());
}
