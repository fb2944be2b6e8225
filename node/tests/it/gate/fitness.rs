//! Faults that leave both nodes running and connected, and must not leave nobody delivering.

use std::time::Duration;

use localdb_node::gate::Role;

use crate::harness::{Historian, Link, Machine, Pair};

const CANNOT_SETTLE: &str =
    "CREATE TRIGGER fail BEFORE INSERT ON alarm_sf_delivered BEGIN SELECT RAISE(ABORT, 'no'); END";

async fn pair_of(historian: &Historian) -> Pair {
    let mut pair = Pair::delivering_to(historian, "auto").await;
    pair.first.set("redundancy.failover_after", "2s");
    pair.second.set("redundancy.failover_after", "2s");
    pair
}

async fn elect_first(pair: &mut Pair) {
    pair.first.start().await.wait_for_role(Role::Primary).await;
    pair.second.start().await.wait_for_role(Role::Secondary).await;
    pair.first.wait_for_role(Role::Primary).await;
}

async fn wait_until_sent_by(machine: &Machine, events: u64) {
    machine.wait_for(|status| status.alarms.counters.delivered >= events && status.alarms.pending == 0).await;
}

#[tokio::test]
async fn a_primary_that_cannot_record_deliveries_gives_up_the_role() {
    let mut pair = pair_of(&Historian::new()).await;
    elect_first(&mut pair).await;
    pair.first.execute(CANNOT_SETTLE);

    pair.second.give(&["a"]).await;

    wait_until_sent_by(&pair.second, 1).await;
    pair.first.wait_for_role(Role::Secondary).await;
}

#[tokio::test]
async fn a_primary_that_cannot_take_in_the_peers_alarms_gives_up_the_role() {
    let mut pair = pair_of(&Historian::new()).await;
    elect_first(&mut pair).await;
    pair.first.execute("PRAGMA max_page_count = 1");

    pair.second.give(&crate::alarms::numbered("a", 500)).await;

    wait_until_sent_by(&pair.second, 500).await;
    pair.second.command(&["switchover"]).await.assert_refused(&["damaged or failing"]);
}

#[tokio::test]
async fn a_historians_outage_does_not_move_the_role() {
    let historian = Historian::new();
    let mut pair = pair_of(&historian).await;
    elect_first(&mut pair).await;
    historian.go_down();

    pair.first.give(&["a"]).await;

    pair.first.wait_for(|status| status.alarms.counters.failed_calls >= 3).await;
    assert_eq!(pair.first.driver().sink.drain_failing_for(), Duration::ZERO);
    pair.first.wait_for_role(Role::Primary).await;
}

#[tokio::test]
async fn a_link_that_connects_and_carries_no_round_still_leaves_a_primary() {
    let historian = Historian::new();
    let mut pair = pair_of(&historian).await;
    let link = Link::to(pair.first.config().local_db.sync_listen().unwrap()).await;
    pair.second.set("local_db.peer_address", link.address.to_string());
    elect_first(&mut pair).await;
    let connections = pair.first.node().status().sync.counters.connections;

    link.end_connections_after(12_000);
    pair.second.give(&[format!("large.{}", "x".repeat(60_000))]).await;
    pair.first.wait_for(|status| status.sync.counters.connections > connections + 1).await;
    pair.first.give(&["a"]).await;

    pair.first.wait_for(|status| status.role == Role::Primary && status.alarms.counters.delivered > 0).await;
}
