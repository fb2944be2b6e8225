//! The configuration file, as people write it and as they get it wrong.

use std::time::Duration;

use localdb_node::alarms::WhenFull;
use localdb_node::config::{Config, KEYS, MAX_FILE_BYTES, NodeRole, RedundancyMode};
use secrecy::ExposeSecret;

use crate::harness::{Finished, KEY, Machine};

const MINIMAL: &str = "node:\n  cluster_id: site-a\n";

fn load(machine: &Machine, yaml: impl AsRef<[u8]>) -> Result<Config, String> {
    machine.write("node.yaml", yaml);
    Config::load(machine.path("node.yaml")).map_err(|error| error.to_string())
}

fn refusal(yaml: impl AsRef<[u8]>) -> String {
    let message = load(&Machine::new("a"), yaml).err().expect("the configuration was accepted");
    assert!(message.contains("node.yaml: "), "{message}");
    message
}

#[test]
fn only_the_cluster_id_is_required() {
    let machine = Machine::new("a");
    let Config { node, http, local_db, central, redundancy, alarm_historian: historian, .. } =
        load(&machine, MINIMAL).unwrap();

    assert_eq!(
        (node.name.as_str(), node.roles),
        (gethostname::gethostname().to_str().unwrap(), vec![NodeRole::Driver])
    );
    assert_eq!(http.listen.to_string(), "127.0.0.1:9000");
    assert_eq!(local_db.path, machine.path("data/otopcua-localdb.db"));
    assert!(!local_db.is_paired() && central.url.is_none() && !historian.enabled);
    assert_eq!((local_db.max_batch_size, local_db.max_oplog_entries), (500, 1_000_000));
    assert_eq!((local_db.tombstone_retention.as_secs(), central.apply_timeout.as_secs()), (604_800, 60));
    assert_eq!((redundancy.mode, redundancy.failover_after.as_secs()), (RedundancyMode::Auto, 5));
    let sink = historian.sink;
    assert_eq!((sink.batch_size, sink.max_attempts, sink.capacity), (100, 10, 1_000_000));
    assert_eq!((sink.when_full, sink.dead_letter_retention), (WhenFull::Refuse, None));
    assert!(refusal("").contains("node.cluster_id: it is required"));
}

#[test]
fn the_manual_shows_every_key_in_a_file_that_loads() {
    let manual = include_str!("../../../docs/configuration.md");
    let example = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let parsed: serde_yaml::Value = serde_yaml::from_str(example).unwrap();
    for key in KEYS {
        assert!(
            key.split('.').try_fold(&parsed, |value, name| value.get(name)).is_some(),
            "{key} is missing"
        );
    }

    let machine = Machine::new("a");
    for secret in ["api-token", "sync-key", "next-sync-key", "historian-key"] {
        machine.write(secret, KEY);
    }
    machine.write("central-url", "postgres://node:password@sql/central?sslmode=verify-full");
    assert_eq!(load(&machine, example.replace("/run/secrets", ".")).unwrap().problems(), [""; 0]);
}

#[test]
fn a_file_saved_on_windows_with_quoted_values_reads_the_same() {
    let machine = Machine::new("a");
    machine.write("key", format!("\u{feff}{KEY}\r\n\r\n"));
    let yaml = "\u{feff}---\r\nsecrets_dir: .\r\n\r\nnode:\r\n  cluster_id: Göteborg 工場\r\n  roles: Driver\r\nhttp:\r\n\
                local_db:\r\n  sync_listen_port: \"8083\"\r\n  sync_listen_address: \"::\"\r\n  api_key: ${secret:key}\r\n  \
                max_oplog_entries: 2_000_000\r\nredundancy:\r\n  preferred: 'True'\r\n  failover_after: 1m 30s";
    let config = load(&machine, yaml).unwrap();

    assert_eq!(config.node.cluster_id, "Göteborg 工場");
    assert_eq!(config.local_db.sync_listen().unwrap().to_string(), "[::]:8083");
    assert_eq!(config.local_db.keys.api_key.unwrap().expose_secret(), KEY);
    assert_eq!(config.local_db.max_oplog_entries, 2_000_000);
    assert!(config.redundancy.preferred);
    assert_eq!(config.redundancy.failover_after, Duration::from_secs(90));
}

#[test]
fn text_that_looks_like_a_number_stays_as_typed() {
    let yaml =
        "node: {cluster_id: 1.10, name: 007}\nhttp: {token: 12e34}\ncentral: {apply_command: [sleep, 0.50]}";
    let config = load(&Machine::new("a"), yaml).unwrap();

    assert_eq!((config.node.cluster_id.as_str(), config.node.name.as_str()), ("1.10", "007"));
    assert_eq!(config.http.token.unwrap().expose_secret(), "12e34");
    assert_eq!(config.central.apply_command.unwrap().arguments[0].expose_secret(), "0.50");
}

#[test]
fn a_value_that_yaml_would_take_for_a_tag_is_refused_and_not_dropped() {
    for mistake in [
        "http:\n  token: !secret hunter2",
        "http:\n  token: !hunter2",
        "central:\n  apply_command: [test, ! , -e, hunter2]",
    ] {
        let message = refusal(format!("{MINIMAL}{mistake}"));
        let is_clear = message.contains("`!` needs quotes") && message.contains("line 4");
        assert!(is_clear && !message.contains("hunter"), "{mistake:?} gave {message}");
    }
    for (typed, token) in [("'!a'", "!a"), ("!!str 7", "7"), (&"9".repeat(33), &"9".repeat(33))] {
        let config = load(&Machine::new("a"), format!("{MINIMAL}http:\n  token: {typed}")).unwrap();
        assert_eq!(config.http.token.unwrap().expose_secret(), token);
    }
}

#[test]
fn a_mistake_is_named_with_its_line_or_key() {
    for (mistake, expected) in [
        (
            "local_db:\n  peer_adress: x",
            "`peer_adress` (the nearest valid one is `local_db.peer_address`) at line 4",
        ),
        ("localdb:\n  path: x", "the nearest valid one is `local_db`"),
        ("local_db:\n  SyncListenPort: 1", "the nearest valid one is `local_db.sync_listen_port`"),
        ("apply_timeout: 5s", "the nearest valid one is `central.apply_timeout`"),
        ("  cluster_id: again", "`cluster_id` is given twice at line 3"),
        ("  roles: [drivr]", "node.roles: expected `driver` or `admin`"),
        ("local_db:\n\tpath: x", "line 4"),
        ("local_db:\n\tpath: x", "indented with a tab"),
        ("local_db:\n  path:\u{a0}x", "has a no-break space"),
        ("local_db:\n\u{a0}\u{a0}path: x", "has a no-break space"),
        (
            "local_db: {sync_listen_port: 70000}",
            "local_db.sync_listen_port: expected a whole number from 0 to 65535",
        ),
        ("local_db: {max_batch_size: 0}", "local_db.max_batch_size: expected a whole number from 1"),
        (
            "local_db: {tombstone_retention: 7}",
            "local_db.tombstone_retention: expected a duration with a unit",
        ),
        ("central: {apply_timeout: 5M}", "`M` is ambiguous"),
        ("central: {apply_command: systemctl reload opcua}", "central.apply_command: expected a list"),
        ("central: {artifact_path: ./data/otopcua-localdb.db}", "it must be one of its own"),
        ("http: {token: '${secret:absent}'}", "http.token: cannot read /run/secrets/absent"),
        ("http: {token: '${env:LOCALDB_NEVER_SET}'}", "LOCALDB_NEVER_SET is not set"),
        ("http: {token: '${secrets:token}'}", "a reference is written"),
        ("alarm_historian: {endpoint: 'http://historian/alarms'}", "gRPC takes only a host and a port"),
        (
            "alarm_historian: {endpoint: 'http://node:password@historian'}",
            "gRPC takes only a host and a port",
        ),
        (
            "alarm_historian: {protocol: http, api_key: k, endpoint: 'http://node@historian'}",
            "in place of api_key",
        ),
        (
            "central: {url: 'postgres://a,b/central?port=1'}",
            "central.url: give one port, or one for each host",
        ),
        ("alarm_historian: {enabled: true}", "alarm_historian.endpoint: it is required"),
    ] {
        let message = refusal(format!("{MINIMAL}{mistake}"));
        assert!(message.contains(expected), "{mistake:?} gave {message}");
    }
    assert!(refusal(b"node: {cluster_id: G\xf6teborg}").contains("not UTF-8"));
}

#[test]
fn the_two_listeners_may_share_a_port_only_on_different_addresses() {
    let yaml = |http: &str, sync: &str| {
        format!(
            "{MINIMAL}http: {{listen: '{http}:9000'}}\n\
             local_db: {{sync_listen_address: '{sync}', sync_listen_port: 9000}}"
        )
    };
    for (http, sync) in
        [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "0.0.0.0"), ("0.0.0.0", "127.0.0.2"), ("127.0.0.1", "::")]
    {
        assert!(refusal(yaml(http, sync)).contains("http.listen has that port"), "{http} and {sync}");
    }
    for (http, sync) in [("127.0.0.1", "127.0.0.2"), ("[::1]", "0.0.0.0")] {
        assert_eq!(load(&Machine::new("a"), yaml(http, sync)).err(), None);
    }
}

#[test]
fn no_error_repeats_a_secret() {
    for mistake in [
        "central: postgres://node:hunter2@sql/central",
        "central: {url: 'postgres://node:hunter2@sql:port/central'}",
        "central: {url: 'postgres://sql/central?hunter2=1'}",
        "central: {url: 'postgres://sql/central?sslmode=hunter2'}",
        "central: {url: hunter2}",
        "central: {apply_command: reload --password hunter2}",
        "http: {token:hunter2}",
        "http: {token: \"hunter2}",
        "http: {token: *hunter2}",
        "http: {token: !!null hunter2}",
        "http: {token: [hunter2]}",
        "http: {listen: hunter2}",
        "local_db: {transport: hunter2}",
        "local_db: {peer_address: 'https://node:hunter2@peer:port'}",
        "alarm_historian: {endpoint: 'ftp://node:hunter2@historian'}",
    ] {
        let message = refusal(format!("{MINIMAL}{mistake}"));
        assert!(!message.contains("hunter"), "{mistake:?} gave {message}");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    assert!(
        refusal(format!("{MINIMAL}#{}", "x".repeat(MAX_FILE_BYTES)))
            .contains("larger than the limit of 256 KiB")
    );
    assert!(refusal(format!("node: {}", "[".repeat(100_000))).contains("nested too deeply"));
    assert!(refusal(format!("node:\n  roles:\n    {}x", "- ".repeat(50_000))).contains("expected a string"));

    let aliases =
        format!("{MINIMAL}central: {{apply_command: [&a {}{}]}}", "x".repeat(100_000), ",*a".repeat(40_000));
    assert!(refusal(aliases).contains("aliases expand to more than 256 KiB"));

    let machine = Machine::new("a");
    machine.write("long", "x".repeat(100_000));
    let references =
        format!("{MINIMAL}secrets_dir: .\ncentral: {{apply_command: [{}]}}", "'${secret:long}',".repeat(3));
    assert!(load(&machine, references).err().unwrap().contains("references expand to more than 256 KiB"));
}

#[tokio::test]
async fn references_are_filled_in_anywhere_in_a_value() {
    let mut machine = Machine::new("a");
    machine.write("line", "4\n");
    machine.set("node.cluster_id", "${env:PLANT}-line-${secret:line}");

    let checked = Finished::of(machine.binary(&["check-config"]).env("PLANT", "north")).await;
    assert!(checked.stdout.contains("a of north-line-4"), "{checked:#?}");
}
