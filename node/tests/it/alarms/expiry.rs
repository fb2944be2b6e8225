//! What ages out, and what never does.

use std::time::Duration;

use localdb_node::alarms::ReceiptStatus::{Duplicate, Stored};
use localdb_node::alarms::SinkOptions;
use localdb_node::historian::Outcome;

use super::numbered;
use crate::harness::{Sink, eventually};

const DAY: i64 = 86_400;

fn expire_after(node: &Sink, seconds: i64) {
    node.pass_seconds(seconds);
    node.sink.expire().unwrap();
}

async fn kill(node: &Sink) {
    node.historian.answer_for("", Outcome::Permanent("no".into()));
    node.drain().await;
}

#[tokio::test]
async fn with_no_peer_the_ledger_forgets_after_a_day() {
    let node = Sink::new();
    node.give(&numbered("a", 2500));
    node.drain().await;

    expire_after(&node, DAY - 1);
    assert_eq!(node.give(&["a0"]), [Duplicate]);
    expire_after(&node, 2);
    assert_eq!(
        (node.column("SELECT id FROM alarm_sf_delivered"), node.give(&["a0"])),
        (vec![], vec![Stored])
    );
}

#[tokio::test]
async fn an_entry_that_the_peer_has_not_acknowledged_outlives_any_age() {
    let node = Sink::paired();
    node.give(&["a"]);
    node.drain().await;

    expire_after(&node, 365 * DAY);

    assert_eq!(node.give(&["a"]), [Duplicate]);
}

#[tokio::test]
async fn by_default_neither_dead_letters_nor_pending_events_expire() {
    let node = Sink::new();
    node.give(&["dead"]);
    kill(&node).await;
    node.give(&["pending"]);

    expire_after(&node, 3650 * DAY);

    assert_eq!(node.depth(), (1, 1));
}

#[tokio::test]
async fn retention_runs_from_the_death_and_stops_while_the_clock_is_in_doubt() {
    let retention = Some(Duration::from_hours(30 * 24));
    let node = Sink::with(SinkOptions { dead_letter_retention: retention, ..SinkOptions::default() });
    node.give(&["a"]);
    node.pass_seconds(100 * DAY);
    kill(&node).await;

    expire_after(&node, 29 * DAY);
    assert_eq!(node.depth(), (0, 1));
    node.db.set_expiry_paused(true);
    expire_after(&node, 2 * DAY);
    assert_eq!(node.depth(), (0, 1));
    node.db.set_expiry_paused(false);
    tokio::spawn(node.sink.clone().run());
    eventually(|| node.status().dead, |dead| *dead == 0).await;
}

#[tokio::test]
async fn what_a_clock_far_ahead_dated_expires_as_if_dated_when_that_was_noticed() {
    let retention = Some(Duration::from_hours(3 * 24));
    let node = Sink::with(SinkOptions { dead_letter_retention: retention, ..SinkOptions::default() });
    node.pass_seconds(3650 * DAY);
    node.give(&["delivered"]);
    node.drain().await;
    node.give(&["dead"]);
    kill(&node).await;
    let kept = || (node.column("SELECT id FROM alarm_sf_delivered").len(), node.status().dead);

    expire_after(&node, -3650 * DAY);
    expire_after(&node, DAY - 1);
    assert_eq!(kept(), (1, 1));
    expire_after(&node, 1);
    assert_eq!(kept(), (0, 1));
    expire_after(&node, 2 * DAY);
    assert_eq!(kept(), (0, 0));
}

#[tokio::test]
async fn a_clock_that_is_far_behind_for_a_while_costs_no_ledger_entry() {
    let node = Sink::new();
    node.give(&["a"]);
    node.drain().await;

    for seconds in [-3650 * DAY, 3600, 3650 * DAY, 3600] {
        expire_after(&node, seconds);
    }

    assert_eq!(node.give(&["a"]), [Duplicate]);
}
