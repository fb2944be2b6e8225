//! Roles on real nodes, judged by what the historian gets.

use std::time::{Duration, Instant};

use localdb_node::alarms::{DrainState, TABLES};
use localdb_node::gate::Role;
use localdb_node::node::{HealthStatus, Summary};
use rustix::process::Signal;

use crate::alarms::numbered;
use crate::harness::{Historian, Link, Machine, Pair};

fn from(sender: &str, labels: &[&str]) -> Vec<(String, String)> {
    labels.iter().map(|label| (sender.into(), (*label).into())).collect()
}

fn fail_over_after(pair: &mut Pair, silence: &str) {
    pair.first.set("redundancy.failover_after", silence);
    pair.second.set("redundancy.failover_after", silence);
}

#[tokio::test]
async fn only_the_primary_sends_and_the_standby_is_healthy_and_says_so_once() {
    let historian = Historian::new();
    let mut pair = Pair::delivering_to(&historian, "auto").await;
    pair.second.set("redundancy.preferred", true).start().await;
    pair.first.set("alarm_historian.drain_interval", "1ms");
    let standby = pair.first.spawn().await;

    pair.first.give(&["a", "b"]).await;
    historian.wait_for(2).await;
    let is_at_rest = |peer: &Summary| {
        let seen =
            (peer.health.status, peer.alarms.drain_state, peer.alarms.counters.stored, peer.alarms.pending);
        seen == (HealthStatus::Healthy, DrainState::NotPrimary, 2, 0)
    };
    pair.second.wait_for(|status| status.peer.as_ref().is_some_and(is_at_rest)).await;

    assert_eq!(historian.deliveries(), from("site-a-2", &["a", "b"]));
    assert_eq!(pair.first.get("/health/active").await.status(), 503);
    assert_eq!(pair.second.get("/health/active").await.status(), 200);
    assert_eq!(standby.wait_for_log("not_primary").await.matches("not_primary").count(), 1);
}

#[tokio::test]
async fn the_standby_takes_over_from_a_killed_primary_which_returns_and_sends_nothing() {
    let (historian, hung) = (Historian::new(), Historian::new());
    hung.hold_replies(true);
    let mut pair = Pair::delivering_to(&historian, "auto").await;
    pair.first.deliver_to(&hung).await;
    fail_over_after(&mut pair, "5s");
    let primary = pair.first.spawn().await;
    pair.second.start().await.wait_for_role(Role::Secondary).await;
    pair.first.give(&["a", "b"]).await;
    hung.wait_for(2).await;
    pair.second.wait_for_depth(2, 0).await;

    primary.end_with(Signal::KILL).await;
    let killed = Instant::now();
    pair.second.wait_for_depth(0, 0).await;
    assert!(killed.elapsed() > Duration::from_secs(1), "it waits out the silence");

    pair.first.set("redundancy.preferred", true).set("redundancy.failover_after", "60s");
    pair.first.start().await.wait_for_role(Role::Secondary).await;
    pair.first.wait_for_depth(0, 0).await;
    assert_eq!((historian.deliveries(), hung.calls().len()), (from("site-a-2", &["a", "b"]), 1));
}

#[tokio::test]
async fn across_a_partition_both_send_and_afterwards_one_does() {
    let historian = Historian::new();
    let mut pair = Pair::delivering_to(&historian, "auto").await;
    let link = Link::to(pair.first.config().local_db.sync_listen().unwrap()).await;
    pair.second.set("local_db.peer_address", link.address.to_string());
    fail_over_after(&mut pair, "3s");
    pair.start().await;

    link.black_hole();
    pair.first.give(&["a"]).await;
    pair.second.give(&["b"]).await;
    assert_eq!(historian.wait_for(2).await.len(), 2);
    assert_ne!(historian.deliveries()[0].0, historian.deliveries()[1].0);

    link.heal();
    pair.second.wait_for_role(Role::Secondary).await;
    pair.first.wait_for_role(Role::Primary).await;
    pair.assert_converged(&TABLES).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn switchovers_from_either_node_in_mid_drain_repeat_no_alarm_and_keep_the_order() {
    let historian = Historian::new();
    let mut pair = Pair::delivering_to(&historian, "auto").await;
    pair.first.set("alarm_historian.batch_size", 5);
    pair.second.set("alarm_historian.batch_size", 5);
    pair.start().await;
    pair.first.wait_for_role(Role::Primary).await;
    let labels = numbered("pump.", 400);
    let [first, second] = [&pair.first, &pair.second];

    let rounds = [(first, first), (first, second), (second, first), (second, second)];
    for (labels, (asked, primary)) in labels.chunks(100).zip(rounds) {
        let sent = historian.accepted().len();
        historian.hold_replies(true);
        primary.give(labels).await;
        historian.wait_for(sent + 1).await;
        let answer_once_it_has_stepped_down = async {
            primary.wait_for_role(Role::Secondary).await;
            historian.hold_replies(false);
        };
        let (switched, ()) = tokio::join!(asked.command(&["switchover"]), answer_once_it_has_stepped_down);
        assert!(switched.stdout.ends_with("is now Primary\n"), "{switched:#?}");
        assert!(!switched.stdout.contains(&primary.config().node.name));
        primary.wait_for_depth(0, 0).await;
    }

    assert_eq!(historian.accepted(), labels);
}

#[tokio::test]
async fn a_switchover_that_would_do_harm_is_refused_with_the_reason() {
    let mut pair = Pair::delivering_to(&Historian::new(), "auto").await;
    pair.first.set("alarm_historian.enabled", false).set("redundancy.preferred", true).start().await;
    pair.first.command(&["switchover"]).await.assert_refused(&["no peer is connected"]);

    pair.second.start().await.wait_for_role(Role::Primary).await;

    pair.second.command(&["switchover"]).await.assert_refused(&["sink is disabled"]);
}

#[tokio::test]
async fn while_rounds_are_paused_a_primary_is_still_chosen_but_cannot_hand_over() {
    let historian = Historian::new();
    let mut pair = Pair::delivering_to(&historian, "auto").await;
    pair.second.start().await.give(&["unreplicated"]).await;
    pair.second.execute("ALTER TABLE alarm_sf_events ADD COLUMN added TEXT");
    pair.first.start().await.give(&["a"]).await;

    historian.wait_for(1).await;

    assert_eq!(historian.deliveries(), from("site-a-1", &["a"]));
    pair.first.command(&["switchover"]).await.assert_refused(&["replication is paused"]);
}

#[tokio::test]
async fn in_external_mode_nobody_sends_without_a_current_snapshot() {
    let historian = Historian::new();
    let mut pair = Pair::delivering_to(&historian, "external").await;
    pair.start().await;
    pair.first.give(&["a"]).await;
    pair.second.wait_for_depth(1, 0).await;
    for machine in [&pair.first, &pair.second] {
        assert_eq!(machine.wait_for_reason("role_unknown").await.alarms.drain_state, DrainState::RoleUnknown);
    }
    assert!(historian.calls().is_empty());

    pair.first.appoint("detached", "1h").await;
    pair.second.appoint("Primary", "1h").await;
    pair.first.wait_for_depth(0, 0).await;
    pair.second.appoint("primary", "50ms").await;
    pair.second.wait_for_role(Role::Unknown).await;
    pair.second.give(&["b"]).await;
    pair.first.wait_for_depth(1, 0).await;

    assert_eq!(historian.deliveries(), from("site-a-2", &["a"]));
    pair.second.command(&["switchover"]).await.assert_refused(&["roles are external"]);
}

#[tokio::test]
async fn health_notices_a_supervisor_that_names_no_primary_or_two() {
    let mut pair = Pair::delivering_to(&Historian::new(), "external").await;
    fail_over_after(&mut pair, "2s");
    pair.start().await;

    for (role, reason) in [("secondary", "no_primary"), ("primary", "two_primaries")] {
        pair.first.appoint(role, "1h").await;
        pair.second.appoint(role, "1h").await;
        pair.first.wait_for_reason(reason).await;
    }
}

#[tokio::test]
async fn a_snapshot_is_refused_if_it_is_malformed_or_the_mode_is_auto() {
    let mut machine = Machine::new("a");
    machine.deliver_to(&Historian::new()).await.start().await;
    assert_eq!(machine.appoint("secondary", "30s").await.status(), 409);
    assert_eq!(machine.node().status().role, Role::Primary);

    machine.stop().await.set("redundancy.mode", "external").start().await;
    for (role, ttl) in [("leader", "30s"), ("primary", "30"), ("primary", "0s"), ("primary", "2d")] {
        assert_eq!(machine.appoint(role, ttl).await.status(), 400, "{role} {ttl}");
    }
    assert_eq!(machine.appoint("secondary", "1h").await.status(), 200);
    assert_eq!(machine.post("/v1/alarms", crate::harness::event_json("a")).await.status(), 503);
}
