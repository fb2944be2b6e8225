//! Keeps the benchmarks working. At this size their figures mean nothing, so none is judged.

use std::process::Command;

use serde_json::Value;

#[test]
fn every_measurement_that_needs_no_containers_runs_and_reports() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out/bench.json");
    let mut bench = Command::new(env!("CARGO_BIN_EXE_localdb-bench"));
    let ran = bench
        .args(["--rows", "100", "--runs", "1", "--skip", "rig", "--allow-tmpfs", "--markdown", "--out"])
        .arg(&out)
        .output()
        .unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));

    let printed = String::from_utf8(ran.stdout).unwrap();
    let report: Value = serde_json::from_slice(&std::fs::read(out).unwrap()).unwrap();
    let list = |value: &Value| value.as_array().filter(|items| !items.is_empty()).unwrap().clone();
    for figure in list(&report["measurements"]).iter().flat_map(|it| list(&it["figures"])) {
        assert!(printed.contains(&format!("| {} ", figure["name"].as_str().unwrap())), "{figure}");
        let series = list(&figure["series"]);
        let was_measured =
            |subject: &Value| series.iter().any(|it| it["subject"] == *subject && it["median"].is_f64());
        let peers = [&figure["must"]["peer"], &figure["goal"]["peer"]];
        assert!(was_measured(&"LocalDb".into()), "{figure}");
        assert!(peers.into_iter().all(|peer| peer.is_null() || was_measured(peer)), "{figure}");
    }
}

#[test]
fn a_run_that_could_give_no_result_is_refused_before_it_measures() {
    for (arguments, reason) in [
        (&["bulk"][..], "is a tmpfs"),
        (&["bulk", "--skip", "bulk"], "nothing to measure"),
        (&["bulk", "--cr-sqlite", "Cargo.toml"], "does not load as cr-sqlite"),
        (&["bulk", "--allow-tmpfs", "--out", "Cargo.toml/bench.json"], "cannot write"),
    ] {
        let mut bench = Command::new(env!("CARGO_BIN_EXE_localdb-bench"));
        let ran = bench.args(arguments).env("TMPDIR", "/dev/shm").output().unwrap();
        let complaint = String::from_utf8(ran.stderr).unwrap();
        assert!(!ran.status.success() && ran.stdout.is_empty() && complaint.contains(reason), "{complaint}");
    }
}
