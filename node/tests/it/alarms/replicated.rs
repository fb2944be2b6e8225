//! The queue on a real pair, with roles that the test hands out.

use localdb_node::alarms::TABLES;
use localdb_node::historian::Outcome;

use super::legacy::legacy_queue;
use super::numbered;
use crate::harness::{Historian, Pair, eventually};

#[tokio::test]
async fn both_nodes_count_what_either_was_given_and_capacity_refuses_no_replicated_row() {
    let historian = Historian::new();
    let mut pair = Pair::delivering_to(&historian, "external").await;
    pair.second.set("alarm_historian.capacity", 2);
    pair.start().await;

    pair.first.give(&numbered("a", 40)).await;
    pair.assert_converged(&TABLES).await;
    pair.second.wait_for_depth(40, 0).await;

    pair.second.appoint("primary", "1h").await;
    pair.first.wait_for_depth(0, 0).await;
    assert_eq!(historian.accepted(), numbered("a", 40));
}

#[tokio::test]
async fn a_clear_does_not_overtake_a_raise_whose_enqueue_time_the_other_node_moved() {
    let historian = Historian::new();
    let mut pair = Pair::delivering_to(&historian, "external").await;
    pair.first.start().await.give(&["pump.raise"]).await;
    pair.first.give(&["pump.clear"]).await;
    pair.first.stop().await;
    pair.second.start().await.give(&["pump.raise"]).await;

    pair.first.start().await;
    pair.assert_converged(&TABLES).await;
    let first_in_line = "SELECT payload_json LIKE '%clear%' FROM alarm_sf_events ORDER BY enqueued_at_utc";
    assert_eq!(pair.second.count(first_in_line), 1, "last writer wins has moved the raise");
    pair.second.appoint("primary", "1h").await;

    assert_eq!(historian.wait_for(2).await, ["pump.raise", "pump.clear"]);
}

#[tokio::test]
async fn the_ledger_outranks_copies_that_replicate_after_the_delivery_whether_pending_or_dead() {
    let (historian, fussy) = (Historian::new(), Historian::new());
    fussy.answer_for("", Outcome::Permanent("no".into()));
    let mut pair = Pair::delivering_to(&historian, "external").await;
    pair.first.start().await.appoint("primary", "1h").await;
    pair.first.give(&["late", "dead"]).await;
    pair.first.wait_for_depth(0, 0).await;
    pair.first.stop().await;
    pair.second.deliver_to(&fussy).await.start().await.appoint("primary", "1h").await;
    pair.second.give(&["dead"]).await;
    pair.second.wait_for_depth(0, 1).await;
    pair.second.appoint("secondary", "1h").await;
    pair.second.give(&["late"]).await;

    pair.first.start().await.appoint("primary", "1h").await;

    pair.second.wait_for_depth(0, 0).await;
    assert_eq!(historian.accepted(), ["late", "dead"]);
}

#[tokio::test]
async fn an_old_ledger_entry_goes_from_both_nodes_once_the_peer_has_it() {
    let mut pair = Pair::delivering_to(&Historian::new(), "external").await;
    pair.start().await;
    pair.first.execute("INSERT INTO alarm_sf_delivered VALUES ('old', '2020-01-01T00:00:00.0000000Z')");
    pair.assert_converged(&TABLES).await;
    pair.first.appoint("primary", "1h").await;

    let expire = || {
        pair.first.driver().sink.expire().unwrap();
        pair.second.count("SELECT count(*) FROM alarm_sf_delivered")
    };
    eventually(expire, |entries| *entries == 0).await;
}

#[tokio::test]
async fn overlapping_legacy_files_collapse_replicate_and_arrive_once_in_order() {
    let historian = Historian::new();
    let mut pair = Pair::delivering_to(&historian, "external").await;
    legacy_queue(&pair.first.path("legacy.db"), &["pump.raise", "pump.clear"]);
    legacy_queue(&pair.second.path("legacy.db"), &["fan.raise", "fan.clear", "pump.raise"]);
    for machine in [&mut pair.first, &mut pair.second] {
        machine.set("alarm_historian.legacy_database", "legacy.db");
    }

    pair.start().await;
    pair.assert_converged(&TABLES).await;
    pair.first.appoint("primary", "1h").await;
    pair.second.wait_for_depth(0, 0).await;

    let mut arrived = historian.accepted();
    arrived.sort_by_key(|label| label.starts_with("pump"));
    assert_eq!(arrived, ["fan.raise", "fan.clear", "pump.raise", "pump.clear"]);
}
