//! `localdb-gate` as a user meets it, as far as that needs no container.

use std::fs;
use std::path::Path;
use std::process::Command;

use localdb_checks::catalogue;
use localdb_checks::registry::CHECKS;

/// Runs the gate in `folder` with no engine to reach, and returns its exit code and all that it printed.
fn gate(folder: &Path, arguments: &[&str]) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_localdb-gate"))
        .args(arguments)
        .current_dir(folder)
        .env("DOCKER_HOST", format!("unix://{}", folder.join("no-engine.sock").display()))
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn list_and_explain_tell_what_a_check_promises() {
    let folder = tempfile::tempdir().unwrap();
    let (code, listed) = gate(folder.path(), &["list"]);
    assert_eq!((code, listed.lines().count()), (0, CHECKS.len()));

    let (code, explained) = gate(folder.path(), &["explain", CHECKS[0].name]);
    assert_eq!(code, 0);
    assert!(
        explained.contains(CHECKS[0].promise) && explained.contains(CHECKS[0].control.sabotage),
        "{explained}"
    );
}

#[test]
fn a_mistyped_name_runs_nothing_and_suggests_the_right_one() {
    let folder = tempfile::tempdir().unwrap();
    let (code, printed) = gate(folder.path(), &["run", "metrics", "wrong-key"]);
    assert_eq!(code, 2);
    assert!(printed.contains("the nearest is wrong_key"), "{printed}");
    assert!(!folder.path().join("out").exists());
}

#[test]
fn with_no_engine_the_gate_cannot_tell_and_its_report_is_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let report = || fs::read_to_string(folder.path().join("plant 7/report.json")).unwrap();

    let (code, printed) = gate(folder.path(), &["run", "--out", "plant 7"]);
    assert_eq!(code, 2);
    assert!(printed.contains("INCONCLUSIVE") && printed.contains("Docker"), "{printed}");
    let first = report();
    assert!(!first.contains("\"pass\""), "{first}");

    let (code, printed) = gate(folder.path(), &["run", "--out", "plant 7"]);
    assert_eq!(code, 2);
    assert!(printed.contains("already holds a run"), "{printed}");
    assert_eq!(report(), first);
}

#[test]
fn an_input_that_cannot_be_used_is_named_before_anything_starts() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("notes.txt"), "not a database").unwrap();
    for (arguments, expected) in [
        (&["run", "--node-binary", "absent"][..], "cannot read absent"),
        (&["run", "--config", "."], "is not a file"),
        (&["run", "--legacy-db", "notes.txt"], "notes.txt is not a legacy alarm queue"),
        (&["run", "rolling_upgrade"], "needs --previous-binary"),
    ] {
        let (code, printed) = gate(folder.path(), arguments);
        assert!(code == 2 && printed.contains(expected), "{code}: {printed}");
    }
    assert!(!folder.path().join("out").exists());
}

#[test]
fn verify_tells_an_intact_run_from_an_altered_one_and_from_no_run() {
    let folder = tempfile::tempdir().unwrap();
    gate(folder.path(), &["run", "--out", "run"]);
    assert_eq!(gate(folder.path(), &["verify", "run"]).0, 0);
    assert_eq!(gate(folder.path(), &["verify", "."]).0, 2);

    fs::write(folder.path().join("run/report.json"), r#"{"verdict": "accepted"}"#).unwrap();
    let (code, printed) = gate(folder.path(), &["verify", "run"]);
    assert!(code == 1 && printed.contains("changed: report.json"), "{printed}");
}

#[test]
fn the_docs_describe_the_registry() {
    const MARK: &str = "<!-- The rest of this page is generated from the registry. -->\n\n";
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/checks.md");
    let page = fs::read_to_string(&path).unwrap();
    let (written, generated) = page.split_once(MARK).expect("the page has lost its mark");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, format!("{written}{MARK}{}", catalogue::markdown())).unwrap();
    } else {
        assert!(
            generated == catalogue::markdown(),
            "docs/checks.md is out of date; run this test with UPDATE_DOCS=1"
        );
    }
}

#[test]
fn chaos_refuses_a_duration_that_it_cannot_run_and_names_its_seed() {
    let folder = tempfile::tempdir().unwrap();
    for duration in ["0s", "2h", "60", "soon"] {
        assert_eq!(gate(folder.path(), &["chaos", "--duration", duration]).0, 2);
        assert!(!folder.path().join("out").exists(), "{duration}");
    }
    let (code, printed) = gate(folder.path(), &["chaos", "--seed", "7", "--duration", "90s"]);
    assert_eq!(code, 2);
    assert!(printed.contains("--seed 7 --duration 1m30s") && printed.contains("not the timing"), "{printed}");
}

#[test]
fn judge_reads_the_evidence_afresh_and_never_passes_what_is_missing() {
    let folder = tempfile::tempdir().unwrap();
    let judge = |path| gate(folder.path(), &["judge", path]);
    let trial = folder.path().join("run/evidence/wire_privacy");
    fs::create_dir_all(&trial).unwrap();
    assert_eq!((judge("nowhere").0, judge(".").0, judge("run").0), (2, 2, 2));

    let file = serde_json::json!({
        "node": "site-a-1", "versions": [], "rows": {}, "artifacts": {"1": "ab"}, "pointers": {"1": "ab"}, "alarms": []
    });
    let mut evidence = serde_json::json!({
        "captured_bytes": 9, "key_found": [], "payload_found": [], "accepted": [], "copies": [file, file],
        "published": {"cluster_id": "a", "deployment_id": "d", "sha256": "ab", "generation": 1, "size_bytes": 1}
    });
    fs::write(trial.join("evidence.json"), evidence.to_string()).unwrap();
    let (code, printed) = judge("run");
    assert!(code == 2 && printed.contains("aftermath.json"), "{printed}");
    let aftermath = |exits: &str| {
        let text =
            format!("\u{feff}{{\"logs\": [],\r\n{exits}\"integrity\": [], \"disks_were_spared\": true}}");
        fs::write(trial.join("aftermath.json"), text).unwrap();
    };
    aftermath("");
    assert_eq!(judge("run").0, 2, "it does not say whether a node ended by itself");
    aftermath(r#""unbidden_exits": [], "#);
    assert_eq!((judge("run").0, judge("run/evidence").0, judge("run/evidence/wire_privacy/").0), (0, 0, 0));

    evidence["key_found"] = ["as text"].into();
    fs::write(trial.join("evidence.json"), evidence.to_string()).unwrap();
    let (code, printed) = judge("run");
    assert!(code == 1 && printed.contains("the key cannot be found"), "{printed}");

    evidence["payload_found"] = ["an alarm", "the artifact"].into();
    fs::write(trial.join("evidence.json"), evidence.to_string()).unwrap();
    assert!(judge("run").1.contains("do not all cross in clear"));
}

#[test]
fn judge_still_fails_a_trial_that_ended_on_a_wait() {
    let folder = tempfile::tempdir().unwrap();
    let trial = folder.path().join("run/evidence/metrics");
    fs::create_dir_all(&trial).unwrap();
    let objection = r#"{"verdict": "fail", "broken": "the node answers", "observed": "gave up after 90s"}"#;
    fs::write(trial.join("objection.json"), objection).unwrap();
    let (code, printed) = gate(folder.path(), &["judge", "run"]);
    assert!(code == 1 && printed.contains("gave up after 90s"), "{printed}");
}
