//! When something is wrong, the commands name the real cause and the next step.

use localdb_node::node::Role;
use localdb_node::sync::generate_key;
use rustix::process::Signal;

use crate::harness::{Machine, Pair, unused_address};

async fn assert_status_says(machine: &Machine, words: &[&str]) -> String {
    let shown = machine.command(&["status"]).await.stdout;
    assert!(words.iter().all(|word| shown.contains(word)), "expected {words:?} in {shown}");
    shown
}

#[tokio::test]
async fn a_command_says_that_the_node_has_not_started_or_is_not_running() {
    let mut machine = Machine::new("a");
    machine.command(&["dead", "list"]).await.assert_refused(&["http-token", "may not have started"]);

    machine.start().await.stop().await;
    machine.command(&["dead", "list"]).await.assert_refused(&["not running", "start it"]);
}

#[tokio::test]
async fn a_refused_token_is_named_by_where_it_came_from() {
    let mut machine = Machine::new("a");
    machine.start().await.write("data/http-token", "another");
    machine.command(&["status"]).await.assert_refused(&["token is wrong", "data/http-token"]);

    machine.set("http.token", "another").command(&["status"]).await.assert_refused(&["from http.token"]);
}

#[tokio::test]
async fn status_with_a_broken_file_warns_against_a_restart() {
    let mut machine = Machine::new("a");
    machine.start().await.set("local_db.apikey", "x");

    machine.command(&["status"]).await.assert_refused(&[
        "`apikey`",
        "may still be running",
        "do not restart",
    ]);
}

#[tokio::test]
async fn a_key_mismatch_is_not_blamed_on_the_network() {
    let mut pair = Pair::new();
    pair.second.write("sync-key", generate_key());
    pair.first.start().await;
    pair.second.start().await;

    for machine in [&pair.first, &pair.second] {
        machine
            .wait_for(|status| {
                status.health.reasons.iter().any(|reason| {
                    reason.message.contains("key mismatch")
                        && reason.advice.contains("same key")
                        && reason.advice.contains("twice")
                })
            })
            .await;
    }
}

#[tokio::test]
async fn an_unset_variable_is_named_and_no_new_key_is_suggested() {
    let mut machine = Pair::new().first;
    machine.set("local_db.api_key", "${env:LOCALDB_NEVER_SET}").start().await;

    let shown =
        assert_status_says(&machine, &["api_key", "LOCALDB_NEVER_SET is not set", "that its peer has"]).await;
    assert!(!shown.contains("keygen"), "{shown}");
}

#[tokio::test]
async fn the_standby_of_a_killed_primary_says_plainly_that_it_will_take_over() {
    let mut pair = Pair::new();
    for machine in [&mut pair.first, &mut pair.second] {
        machine.set("redundancy.failover_after", "1h").set("alarm_historian.enabled", true);
        machine.set("alarm_historian.endpoint", format!("http://{}", unused_address()));
    }
    pair.first.start().await;
    let primary = pair.second.set("redundancy.preferred", true).spawn().await;
    pair.first.wait_for(|status| status.role == Role::Secondary).await;

    primary.end_with(Signal::KILL).await;
    pair.first.wait_for(|status| !status.sync.connected && status.sync.last_error.is_some()).await;

    let shown =
        assert_status_says(&pair.first, &["site-a-1 takes over once the peer has been silent for 1h"]).await;
    assert!(!shown.contains("rustls"), "{shown}");
}

#[tokio::test]
async fn the_historian_is_named_by_host_and_port_alone() {
    let (mut machine, address) = (Machine::new("a"), unused_address().to_string());
    machine.set("alarm_historian.enabled", true).set("alarm_historian.protocol", "http");
    machine.set("alarm_historian.endpoint", format!("http://node:hunter2@{address}/hunter2?key=hunter2"));
    machine.start().await.give(&["a"]).await;
    machine.wait_for_reason("historian_failing").await;

    for command in ["status", "preflight", "check-config"] {
        let shown = machine.command(&[command]).await.stdout;
        assert!(shown.contains(&address) && !shown.contains("hunter2"), "{shown}");
    }
}
