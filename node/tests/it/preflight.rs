//! `preflight`, against another preflight and against running nodes.

use std::time::Duration;

use axum::Router;
use axum::routing::post;
use jiff::Timestamp;
use localdb_node::engine::{Clock, LocalDb, Options};
use localdb_node::node::sync_options;
use localdb_node::sync::{Replicator, generate_key};
use rustix::process::Signal;
use tokio::net::TcpListener;

use crate::harness::{Finished, Machine, Pair, Postgres, eventually, unused_address};
use crate::recovery::{DATABASE, buffering, raise};

const PEER_CHECKS: [&str; 7] = ["path", "key", "cluster", "versions", "schema", "clock", "first_sync"];

async fn preflight(machine: &Machine) -> Finished {
    machine.command(&["preflight", "--json"]).await
}

/// The listener's report and the caller's.
async fn meet(pair: &Pair, wait: &str) -> (Finished, Finished) {
    let address = pair.first.config().local_db.sync_listen().unwrap();
    let calling = async {
        eventually(|| std::net::TcpStream::connect(address), Result::is_ok).await.unwrap();
        preflight(&pair.second).await
    };
    let arguments = ["preflight", "--listen", "--wait", wait, "--json"];
    tokio::join!(pair.first.command(&arguments), calling)
}

#[track_caller]
fn assert_line(report: &Finished, check: &str, verdict: &str, words: &str) {
    let json = report.json();
    let code = [("go", 0), ("no_go", 1), ("not_proven", 3)].into_iter().find(|it| json["verdict"] == it.0);
    assert_eq!(report.code, code.map(|it| it.1));
    let line = json["lines"].as_array().unwrap().iter().find(|line| line["check"] == check).unwrap();
    assert!(
        line["verdict"] == verdict && line["detail"].as_str().unwrap().contains(words),
        "{check}: {json:#}"
    );
}

fn data_folder(machine: &Machine) -> Vec<(String, Option<Vec<u8>>)> {
    machine
        .list("data")
        .into_iter()
        .map(|name| (name.clone(), machine.read(&format!("data/{name}"))))
        .collect()
}

#[tokio::test]
async fn two_preflights_prove_the_link_say_what_would_merge_and_change_nothing() {
    let mut pair = Pair::new();
    pair.second.set("central.apply_command", vec!["touch", "applied"]);
    buffering(&mut pair.first).start().await.store(41, b"configuration");
    let daemon = pair.first.stop().await.spawn().await;
    raise(&pair.first, 0..5).await;
    daemon.end_with(Signal::KILL).await;
    let before = (data_folder(&pair.first), pair.second.list(""));

    let (listener, caller) = meet(&pair, "80s").await;

    for check in PEER_CHECKS {
        [&listener, &caller].into_iter().for_each(|report| assert_line(report, check, "go", ""));
    }
    assert_line(&listener, "cached_artifact", "go", "generation 41 verifies");
    assert_line(&listener, "first_sync", "go", "would send 5 rows of alarm_sf_events");
    assert_line(&caller, "first_sync", "go", "would send nothing; would receive 5 rows of alarm_sf_events");
    assert!(before == (data_folder(&pair.first), pair.second.list("")));
}

#[tokio::test]
async fn a_connected_pair_is_probed_without_noticing() {
    let mut pair = Pair::new();
    pair.first.set("redundancy.failover_after", "60s");
    pair.second.set("redundancy.failover_after", "60s");
    pair.first.start().await.store(41, b"configuration");
    let daemon = pair.second.spawn().await;
    pair.first.wait_for(|status| status.sync.connected && status.sync.backlog == 0).await;

    let probed = preflight(&pair.second).await;

    PEER_CHECKS.into_iter().for_each(|check| assert_line(&probed, check, "go", ""));
    let sync = pair.first.node().status().sync;
    assert_eq!((sync.connected, sync.counters.connections, sync.last_error), (true, 1, None));

    // Frozen, so that any change to its folder would be the preflight's.
    daemon.signal(Signal::STOP);
    let stopped = rustix::process::WaitOptions::UNTRACED;
    rustix::process::waitpid(Some(daemon.pid()), stopped).unwrap();
    let before = data_folder(&pair.second);
    pair.second.set("node.name", "site-a-3");
    let third = preflight(&pair.second).await;
    assert_line(&third, "cluster", "no_go", "third node");
    assert_line(&third, "cached_artifact", "go", "generation 41 verifies");
    assert!(before == data_folder(&pair.second));
}

#[tokio::test]
async fn a_listener_learns_from_a_running_node_that_dials_and_syncs_nothing() {
    let mut pair = Pair::new();
    pair.second.start().await.store(41, b"configuration");

    let heard = pair.first.command(&["preflight", "--listen", "--json"]).await;

    PEER_CHECKS[..6].iter().for_each(|check| assert_line(&heard, check, "go", ""));
    assert_line(&heard, "first_sync", "not_proven", "not counted");
    assert_eq!(pair.second.node().status().sync.counters.connections, 0);
}

#[tokio::test]
async fn a_wrong_key_is_no_go_on_either_transport() {
    for transport in ["tls", "h2c"] {
        let mut pair = Pair::new();
        pair.first.set("local_db.transport", transport).start().await;
        pair.second.set("local_db.transport", transport).write("sync-key", generate_key());

        let refused = preflight(&pair.second).await;

        assert_eq!(refused.code, Some(1));
        assert_line(&refused, "key", "no_go", "key mismatch");
        assert_line(&refused, "clock", "not_proven", "");
    }
}

#[tokio::test]
async fn another_cluster_schema_and_clock_are_each_no_go() {
    let mut pair = Pair::new();
    let config = pair.first.set("node.cluster_id", "site-b").config();
    let clock = Clock::new(|| Timestamp::now() + Duration::from_secs(3600));
    let db =
        LocalDb::open(&config.local_db.path, Options { paired: true, clock, ..Options::default() }).unwrap();
    let _peer = Replicator::start(db, sync_options(&config)).await.unwrap();

    let report = preflight(&pair.second).await;

    assert_line(&report, "cluster", "no_go", "site-b");
    assert_line(&report, "schema", "no_go", "alarm_sf_events");
    assert_line(&report, "clock", "no_go", "ahead");
}

#[tokio::test]
async fn with_no_peer_the_caller_says_no_go_and_the_listener_not_proven() {
    let pair = Pair::new();

    let caller = pair.second.command(&["preflight"]).await;
    assert!(caller.code == Some(1) && caller.stdout.contains("NO-GO"), "{caller:#?}");
    let listener = pair.first.command(&["preflight", "--listen", "--wait", "50ms", "--json"]).await;
    assert_line(&listener, "path", "not_proven", "nobody called");
    assert_line(&preflight(&pair.first).await, "path", "not_proven", "--listen");
}

#[tokio::test]
async fn central_and_the_historian_are_asked_and_no_alarm_is_sent() {
    let central = Postgres::new().await;
    let generation = central.publish(b"configuration").await;
    let mut machine = Machine::new("a");
    raise(buffering(&mut machine).start().await, 0..3).await;
    machine.stop().await.set("central.url", format!("postgres://node:hunter2@{}/central", unused_address()));
    let down = preflight(&machine).await;
    ["central", "historian"].into_iter().for_each(|check| assert_line(&down, check, "no_go", "refused"));
    assert!(!down.stdout.contains("hunter2"));

    let (address, (batches, received)) = (unused_address(), std::sync::mpsc::channel());
    let historian = Router::new().route("/", post(async move |body: String| batches.send(body).unwrap()));
    tokio::spawn(axum::serve(TcpListener::bind(address).await.unwrap(), historian).into_future());
    machine.set("central.url", central.url()).set("alarm_historian.endpoint", format!("http://{address}"));
    let up = preflight(&machine).await;

    assert_line(&up, "central", "go", &generation.to_string());
    assert_line(&up, "historian", "go", "accepted");
    assert_eq!(received.try_iter().collect::<Vec<_>>(), ["[]"]);
}

#[tokio::test]
async fn a_damaged_artifact_and_a_corrupt_file_are_no_go() {
    let mut machine = Machine::new("a");
    machine.start().await.store(41, b"configuration");
    machine.execute("UPDATE deployment_artifacts SET chunk_base64 = 'AAAA'");
    assert_line(&preflight(machine.stop().await).await, "cached_artifact", "no_go", "SHA-256");

    machine.write(DATABASE, [7; 9000]);
    assert_line(&preflight(&machine).await, "database", "no_go", "reseed");
}

#[tokio::test]
async fn a_port_is_go_while_free_or_held_by_this_node_and_no_go_when_held_by_another() {
    let mut machine = Pair::new().first;
    assert_line(&preflight(&machine).await, "ports", "go", "(sync_listen_port) is free");

    let _daemon = machine.spawn().await;
    machine.set("http.token", "a proposed token");
    assert_line(&preflight(&machine).await, "ports", "go", "(sync_listen_port) is held by this node");

    let other = TcpListener::bind(unused_address()).await.unwrap();
    let taken = other.local_addr().unwrap();
    machine
        .set("local_db.sync_listen_address", taken.ip().to_string())
        .set("local_db.sync_listen_port", taken.port());
    assert_line(&preflight(&machine).await, "ports", "no_go", "(sync_listen_port) is held by another");

    let mut stopped = Machine::new("b");
    stopped.set("http.listen", taken.to_string());
    assert_line(&preflight(&stopped).await, "ports", "no_go", "(http.listen) is held by another");
}
