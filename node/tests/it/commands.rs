//! The commands other than `run`.

use localdb_node::deployment::{DeploymentState, MAX_ARTIFACT_BYTES};
use localdb_node::sync::Keys;
use rustix::process::Signal;
use sha2::{Digest, Sha256};
use tokio::process::Command;

use crate::harness::{Finished, KEY, Machine, Pair, Postgres, random_bytes, unused_address};

#[tokio::test]
async fn keygen_needs_no_configuration_and_makes_a_new_good_key_each_time() {
    let keygen =
        async || Finished::of(Command::new(env!("CARGO_BIN_EXE_localdb-node")).arg("keygen")).await.stdout;
    let (first, second) = (keygen().await, keygen().await);

    assert_ne!(first, second);
    assert_eq!(Keys::new(Some(first.trim()), None).problem(), None);
}

#[tokio::test]
async fn check_config_creates_nothing_shows_no_secret_and_refuses_a_bad_key() {
    let mut machine = Pair::new().first;
    machine.set("http.token", "hunter2").set("central.url", "postgres://node:hunter2@sql/central");

    let checked = machine.command(&["check-config"]).await;
    assert_eq!(checked.code, Some(0), "{checked:#?}");
    assert!(!checked.stdout.contains("hunter2") && !checked.stdout.contains(KEY));
    assert_eq!(machine.list(""), ["node.yaml", "sync-key"]);

    machine.write("sync-key", "short");
    machine.command(&["check-config"]).await.assert_refused(&["node.yaml", "api_key"]);
    std::fs::remove_file(machine.path("sync-key")).unwrap();
    machine.command(&["check-config"]).await.assert_refused(&["local_db.api_key", "sync-key"]);
}

#[tokio::test]
async fn status_exits_0_when_healthy_1_when_degraded_and_2_when_down() {
    let mut machine = Machine::new("a");
    machine.start().await.wait_for_state(DeploymentState::None).await;
    let healthy = machine.command(&["status", "--json"]).await;
    assert_eq!((healthy.code, healthy.json()["node"].as_str()), (Some(0), Some("a")));

    machine.store(41, b"configuration");
    machine.stop().await.start().await.wait_for_state(DeploymentState::RunningFromCache).await;
    let degraded = machine.command(&["status"]).await;
    assert_eq!(degraded.code, Some(1));
    assert!(degraded.stdout.contains("running cached generation 41"), "{degraded:#?}");

    machine.set("http.token", "another").command(&["status"]).await.assert_refused(&["token is wrong"]);

    let down = machine.stop().await.command(&["status"]).await;
    assert_eq!(down.code, Some(2));
    assert!(down.stdout.contains("not running") && down.stdout.contains("last written"), "{down:#?}");
    assert_eq!(
        machine.command(&["status", "--json"]).await.json()["health"]["reasons"][0]["code"],
        "node_down"
    );
}

#[tokio::test]
async fn what_deploy_publishes_is_listed_and_applied() {
    let central = Postgres::new().await;
    let mut machine = Machine::with_central("a", &central);
    let bytes = random_bytes(1, 300_000);
    machine.write("plant model.bin", &bytes);

    let published = machine.command(&["deploy", "publish", "plant model.bin", "--json"]).await.json();
    let listed = machine.command(&["deploy", "list", "--json"]).await.json();

    assert_eq!(listed[0]["generation"], published["generation"]);
    assert_eq!(listed[0]["deployment_id"], "plant model.bin");
    assert_eq!(listed[0]["revision_hash"], hex::encode(Sha256::digest(&bytes)));
    machine.start().await.wait_until_cached(&[published["generation"].as_i64().unwrap()]).await;
    assert!(machine.read("run/artifact").unwrap() == bytes);

    central.execute("DROP TABLE deployment").await;
    machine.command(&["deploy", "list"]).await.assert_refused(&["no `deployment` table", "deploy schema"]);
    central.execute(&machine.command(&["deploy", "schema"]).await.stdout).await;
    assert_eq!(machine.command(&["deploy", "list", "--json"]).await.stdout, "[]\n");
}

#[tokio::test]
async fn deploy_says_what_is_wrong() {
    let mut machine = Machine::new("a");
    machine.command(&["deploy", "list"]).await.assert_refused(&["central.url is not set"]);

    machine.set("central.url", format!("postgres://node:hunter2@{}/central", unused_address()));
    let unreachable = machine.command(&["deploy", "list"]).await;
    unreachable.assert_refused(&["cannot reach central SQL", "refused"]);
    assert!(!unreachable.stderr.contains("hunter2"));

    machine.command(&["deploy", "publish", "absent"]).await.assert_refused(&["cannot read absent"]);
    std::fs::File::create(machine.path("huge")).unwrap().set_len(MAX_ARTIFACT_BYTES + 1).unwrap();
    machine.command(&["deploy", "publish", "huge"]).await.assert_refused(&["limit of 512 MiB"]);
}

#[tokio::test]
async fn text_from_central_cannot_drive_the_terminal() {
    let central = Postgres::new().await;
    let mut machine = Machine::with_central("a", &central);
    machine.write("artifact", "configuration");
    machine.command(&["deploy", "publish", "artifact", "--id", "x\u{1b}[2J\u{9b}2J\nHealth healthy"]).await;
    machine.start().await.wait_for_state(DeploymentState::Current).await;

    for arguments in
        [&["status"][..], &["status", "--json"], &["deploy", "list"], &["deploy", "list", "--json"]]
    {
        let shown = machine.command(arguments).await.stdout;
        assert!(
            shown.contains("[2J")
                && !shown.contains(['\u{1b}', '\u{9b}'])
                && !shown.contains("\nHealth healthy")
        );
    }
}

#[tokio::test]
async fn a_command_does_not_wait_for_a_frozen_node() {
    let machine = Machine::new("a");
    let node = machine.spawn().await;
    node.signal(Signal::STOP);

    let (listed, switched) =
        tokio::join!(machine.command(&["dead", "list"]), machine.command(&["switchover"]));

    listed.assert_refused(&["no answer from the node"]);
    switched.assert_refused(&["no answer from the node"]);
}
