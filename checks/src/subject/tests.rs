use std::path::Path;

use super::*;
use crate::registry;

const PLANT: &str = "\
node: {name: press-1, cluster_id: press}
http:
  token: literal-token-of-the-plant
local_db:
  sync_listen_port: 9443
  peer_address: press-2.plant.example:9443
  api_key: ${secret:sync}
  transport: h2c
  max_batch_size: \"250\"
central:
  url: postgres://node:hunter2@sql.plant.example/central
  apply_command: [systemctl, reload, opcua]
alarm_historian:
  enabled: yes
  endpoint: https://${env:HISTORIAN}/in
  batch_size: ${env:BATCH}
  capacity: 1_000
";

fn file(text: &str) -> Configuration {
    let variable = |name: &str| (name == "BATCH").then(|| "500".to_owned());
    Configuration::new(Path::new("node.yaml"), text.into(), variable).unwrap()
}

fn subject(texts: &[&str]) -> Subject {
    Subject { configurations: texts.iter().copied().map(file).collect(), ..Subject::default() }
}

/// All that the nodes are given, and the overrides that the report lists.
fn planned(text: &str, check: &str) -> (String, Vec<String>) {
    let (plan, overrides) = subject(&[text]).plan(registry::find(check).unwrap(), Mode::Check);
    (plan.overrides().join("\n"), overrides)
}

#[test]
fn tuning_reaches_the_nodes_and_what_is_left_out_is_the_default_not_the_rigs() {
    let (given, overrides) = planned(PLANT, "convergence");
    for expected in [
        r#"site-a-1: set local_db.transport to "h2c""#,
        r#"site-a-2: set local_db.max_batch_size to "250""#,
        r#"site-a-1: set alarm_historian.capacity to "1_000""#,
        "site-a-1: unset redundancy.preferred",
    ] {
        assert!(given.contains(expected), "{expected} is not in {given}");
    }
    assert_eq!(overrides, [""; 0]);
}

#[test]
fn no_address_secret_or_command_reaches_a_node_or_the_report() {
    let text = format!("{PLANT}  mirror: https://second.plant.example\n");
    let subject = subject(&[&text]);
    let report = format!("{:?} {:?}", subject.treatments(), subject.not_tested(&[]));
    assert!(
        report.contains("alarm_historian.mirror") && report.contains("central.apply_command"),
        "{report}"
    );

    for check in registry::CHECKS {
        let all = format!("{:?} {report}", planned(&text, check.name));
        for theirs in ["plant.example", "hunter2", "literal-token", "systemctl", "9443", "${secret:sync}"] {
            assert!(!all.contains(theirs), "{} has {theirs}", check.name);
        }
    }
}

#[test]
fn a_value_that_a_scenario_cannot_judge_is_moved_only_there_and_told() {
    let batch = "site-a-1: set alarm_historian.batch_size to 100, in place of 500".to_owned();
    let capacity = "site-a-2: set alarm_historian.capacity to 20000, in place of 1_000".to_owned();
    let (_, overrides) = planned(PLANT, "failover_drain");
    assert!(overrides.contains(&batch) && overrides.contains(&capacity), "{overrides:?}");
    assert!(!planned(PLANT, "fan_out_dedup").1.contains(&batch));
    assert!(subject(&[PLANT]).not_tested(&[]).iter().any(|gap| gap.contains("capacity: 1_000")));
}

#[test]
fn a_checks_own_settings_win() {
    let (given, _) = planned(PLANT, "capacity");
    assert_eq!(given.matches("site-a-1: set alarm_historian.capacity").count(), 1, "{given}");
    assert!(given.contains("site-a-1: set alarm_historian.capacity to 20\n"), "{given}");
}

#[test]
fn a_sink_that_is_off_by_default_is_turned_on_for_alarms_alone() {
    let minimal = "node:\n  cluster_id: press\ncentral:\n";
    assert!(planned(minimal, "fan_out_dedup").1.iter().any(|line| line.contains("enabled to true")));
    assert!(planned(minimal, "convergence").0.contains("unset alarm_historian.enabled"));
}

#[test]
fn the_preferred_node_runs_as_site_a_1_whichever_file_comes_first() {
    let folder = tempfile::tempdir().unwrap();
    let config = ["no", "Yes"].map(|flag| {
        let path = folder.path().join(flag);
        std::fs::write(&path, format!("redundancy: {{preferred: {flag}}}")).unwrap();
        path
    });
    let treatments =
        Subject::read(Arguments { config: config.into(), ..Arguments::default() }).unwrap().treatments();
    assert!(treatments[0].file.ends_with("Yes") && treatments[0].runs_as == [localdb_rig::A1]);
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    let saved = format!("\u{feff}# Press line\r\n\r\n{}", PLANT.replace('\n', "\r\n"));
    assert_eq!(file(&saved).portable().unwrap(), file(PLANT).portable().unwrap());
}

#[test]
fn check_config_sees_literal_values_and_stand_ins_for_references() {
    let portable = file(PLANT).portable().unwrap();
    assert!(
        portable.contains("literal-token-of-the-plant") && portable.contains("historian.invalid"),
        "{portable}"
    );
    assert!(!portable.contains("${") && !portable.contains("systemctl"), "{portable}");
    assert!(!file(PLANT).without_secrets("bad token literal-token-of-the-plant").contains("literal-token"));
}

#[test]
fn tuning_that_is_known_only_at_the_plant_is_never_guessed() {
    for (value, advice) in [("${env:ROWS}", "set the variable ROWS"), ("${secret:rows}", "reads no secret")] {
        let text = format!("local_db:\n  max_batch_size: {value}\n");
        let error = Configuration::new(Path::new("a.yaml"), text.into(), |_| None).err().unwrap();
        assert!(format!("{error:#}").contains(advice), "{error:#}");
    }
}

#[test]
fn faults_that_the_swaps_would_hide_are_found() {
    let fault = |first: &str, second: &str| {
        pairing::fault(&[file(first), file(&second.replace("name: press-1", "name: press-2"))])
            .unwrap_or_default()
    };
    assert_eq!(fault(PLANT, PLANT), "");
    assert!(
        fault(PLANT, &PLANT.replace("cluster_id: press", "cluster_id: Press")).contains("node.cluster_id")
    );
    assert!(fault(PLANT, &PLANT.replace("h2c", "tls")).contains("local_db.transport"));
    assert!(fault(PLANT, &PLANT.replace("name: press-1", "roles: admin")).contains("lacks driver"));
    assert!(
        fault(&PLANT.replace("${secret:sync}", "one"), &PLANT.replace("${secret:sync}", "two"))
            .contains("api_key")
    );

    let deaf = PLANT.replace("port: 9443", "port: 0");
    assert_eq!(fault(PLANT, &deaf), "");
    assert!(fault(&deaf, &deaf).contains("would never connect"));
}

#[test]
fn files_that_can_never_pair_are_refused_and_a_port_that_may_be_forwarded_is_named() {
    let pair =
        |first: &str, second: &str| [file(first), file(&second.replace("name: press-1", "name: press-2"))];
    assert!(pairing::gaps(&[file(PLANT), file(PLANT)])[0].contains("one node.name"));

    let hidden = PLANT.replace("local_db:", "local_db:\n  sync_listen_address: 127.0.0.1");
    assert!(pairing::fault(&pair(&hidden, &hidden)).unwrap().contains("never connect"));
    let one_host = hidden.replace("press-2.plant.example", "localhost");
    assert_eq!(pairing::fault(&pair(&one_host, &one_host)), None);
    assert!(
        pairing::fault(&[file(&PLANT.replace("port: 9443", "port: 0"))]).unwrap().contains("second --config")
    );

    assert_eq!(pairing::gaps(&pair(PLANT, PLANT)), [""; 0]);
    assert!(pairing::gaps(&pair(PLANT, &PLANT.replace("port: 9443", "port: 9444")))[0].contains("forwards"));
}

#[test]
fn a_build_that_quotes_its_input_leaks_no_secret() {
    assert!(!file(PLANT).without_secrets("bad password hunter2").contains("hunter2"));
    let pairs = file("central: {url: \"host=sql password='two words'\"}");
    assert!(!pairs.without_secrets("bad two words").contains("two words"));

    let said = file("http: {token: 'tulip").without_secrets("near 'tulip at line 1 column 15");
    assert!(said.contains("at line 1 column 15") && !said.contains("tulip"), "{said}");
}

#[test]
fn every_documented_key_is_tested_or_swapped() {
    let page = include_str!("../../../docs/configuration.md");
    let example = page.split("```").nth(1).unwrap().trim_start_matches("yaml");
    let document = document::Document::parse(example.as_bytes()).unwrap();
    assert!(document.values.len() > 30);
    assert_eq!(document.unknown_keys, [].into());
}

#[test]
fn a_legacy_queue_is_read_with_its_wal_and_left_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("queue.db");
    let writer = rusqlite::Connection::open(&path).unwrap();
    let rows = "PRAGMA journal_mode = WAL; CREATE TABLE Queue (PayloadJson); INSERT INTO Queue VALUES ('{}'), (x'ff')";
    writer.execute_batch(rows).unwrap();
    let before = files::read_database(&path).unwrap();

    let subject = Subject::read(Arguments { legacy_db: Some(path.clone()), ..Arguments::default() }).unwrap();
    assert_eq!(legacy::rows(&subject.inputs.legacy_files.unwrap()).unwrap().len(), 2);
    assert_eq!(subject.fingerprints.len(), 2);
    assert!(files::read_database(&path).unwrap() == before);
}

#[test]
fn a_stand_in_does_not_take_the_port_of_the_other_listener() {
    for (yaml, port) in [
        ("http: {listen: '${env:HTTP}'}\nlocal_db: {sync_listen_port: 9000}", "9000"),
        ("http: {listen: '127.0.0.1:8083'}\nlocal_db: {sync_listen_port: '${env:SYNC}'}", "8083"),
    ] {
        let portable = file(yaml).portable().unwrap();
        assert_eq!(portable.matches(port).count(), 1, "{portable}");
    }
}

#[test]
fn a_second_key_excuses_different_keys_only_if_each_node_would_take_the_others() {
    let with = |keys: &str| file(&PLANT.replace("api_key: ${secret:sync}", keys));
    let fault = |first, second| pairing::fault(&[with(first), with(second)]);
    let (one, two) = ("api_key: one\n  also_accept_api_key: two", "api_key: two\n  also_accept_api_key: one");

    assert_eq!(fault(one, two), None);
    assert_eq!(fault(one, "api_key: two\n  also_accept_api_key: ${secret:old}"), None);
    assert!(fault(one, "api_key: two").is_some());
    assert!(fault(one, "api_key: two\n  also_accept_api_key: three").is_some());
}

#[test]
fn a_mistyped_reference_gets_no_stand_in() {
    for typo in ["${secret:sync", "${secret:keys/sync}", "${secret:}", "${env:}", "${env:A}${B}"] {
        assert!(file(&PLANT.replace("${secret:sync}", typo)).portable().unwrap().contains(typo), "{typo}");
    }
    assert!(!file(PLANT).portable().unwrap().contains("${secret:sync}"));
}
