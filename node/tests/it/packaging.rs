//! What ships beside the node: the example configurations, the alert rules and their runbooks.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_yaml::Value;

use crate::harness::{KEY, Machine};

fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn read_yaml(path: &str) -> Value {
    serde_yaml::from_slice(&fs::read(shipped(path)).unwrap()).unwrap()
}

fn alert_rules() -> Vec<Value> {
    let rules = read_yaml("packaging/prometheus/alerts.yml")["groups"][0]["rules"].clone();
    serde_yaml::from_value(rules).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_sequence().into_iter().flatten()
}

#[tokio::test]
async fn every_example_passes_check_config_and_only_the_pair_replicates() {
    let machine = Machine::new("example");
    machine.write("secrets/sync-key", KEY);
    machine.write("secrets/central-url", "postgres://node:password@sql.example/central?sslmode=verify-full");
    machine.write("secrets/historian-key", "historian-key");

    let mut listening = BTreeSet::new();
    for example in fs::read_dir(shipped("packaging/examples")).unwrap().map(Result::unwrap) {
        machine.write("node.yaml", fs::read(example.path()).unwrap());
        let checked = machine.command(&["check-config"]).await;
        assert_eq!(checked.code, Some(0), "{example:?}: {checked:#?}");
        if machine.config().local_db.sync_listen().is_some() {
            listening.insert(example.file_name().into_string().unwrap());
        }
    }
    assert_eq!(Vec::from_iter(listening), ["pair-1.yaml", "pair-2.yaml"]);
}

#[tokio::test]
async fn a_node_exports_every_metric_and_state_that_an_alert_names() {
    let mut machine = Machine::new("a");
    let scrape = machine.start().await.get("/metrics").await.text().await.unwrap();
    let exported: BTreeSet<_> = scrape.lines().filter_map(|line| line.split([' ', '{']).next()).collect();

    let mut named = 0;
    for rule in alert_rules() {
        let expression = rule["expr"].as_str().unwrap();
        let words = expression.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        for metric in words.filter(|word| word.starts_with("localdb_")) {
            assert!(exported.contains(metric), "{metric} is not in:\n{scrape}");
            named += 1;
        }
        let states = expression.split("state=~\"").skip(1).filter_map(|rest| rest.split('"').next());
        for state in states.flat_map(|states| states.split('|')) {
            assert!(scrape.contains(&format!("{{state=\"{state}\"}}")), "{state} is not in:\n{scrape}");
        }
    }
    assert_ne!(named, 0);
}

#[test]
fn every_alert_has_its_runbook_and_a_test_in_which_it_fires() {
    let runbooks = fs::read_to_string(shipped("docs/runbooks/alerts.md")).unwrap();
    let headings: Vec<_> = runbooks.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    let tests = read_yaml("packaging/prometheus/alerts.test.yml");
    let fired: Vec<_> = items(&tests["tests"])
        .flat_map(|test| items(&test["alert_rule_test"]))
        .filter(|case| items(&case["exp_alerts"]).next().is_some())
        .map(|case| &case["alertname"])
        .collect();

    let rules = alert_rules();
    assert_eq!(headings, rules.iter().map(|rule| rule["alert"].as_str().unwrap()).collect::<Vec<_>>());
    for (rule, name) in rules.iter().zip(headings) {
        assert_eq!(
            rule["annotations"]["runbook"],
            format!("docs/runbooks/alerts.md#{}", name.to_lowercase())
        );
        assert!(fired.contains(&&rule["alert"]), "no test makes {name} fire");
    }
}
