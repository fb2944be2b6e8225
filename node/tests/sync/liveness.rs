//! Heartbeats, clocks and announcements.

use std::time::Duration;

use bytes::Bytes;
use localdb_node::engine::Error;
use localdb_node::sync::{PeerView, SyncOptions};

use crate::site::{Node, Pair, eventually, options};

async fn impatient_pair() -> Pair {
    let impatient = |name| SyncOptions { failover_after: Duration::from_secs(2), ..options(name) };
    Pair::start_with(impatient("a"), impatient("b")).await.connected().await
}

/// Keeps the node's write lock until the returned sender is dropped.
async fn hold_write_lock(node: &Node) -> std::sync::mpsc::Sender<()> {
    let ((release, released), (holding, held)) =
        (std::sync::mpsc::channel::<()>(), tokio::sync::oneshot::channel());
    let db = node.db.clone();
    std::thread::spawn(move || {
        db.write(|_| {
            holding.send(()).unwrap();
            Ok::<_, Error>(released.recv())
        })
    });
    held.await.unwrap();
    release
}

async fn view_becomes(node: &Node, what: &str, holds: impl Fn(&PeerView) -> bool) -> PeerView {
    eventually(what, || node.sync.peer().borrow().clone(), holds).await
}

#[tokio::test]
async fn a_link_that_drops_bytes_without_closing_is_noticed_and_then_heals() {
    let pair = impatient_pair().await;

    pair.cable.swallow(true);
    pair.a.put("x").await;
    pair.a.reports_error("silent for 1s 600ms").await;
    pair.b.status_becomes("disconnected", |status| !status.connected).await;
    assert_eq!(pair.a.sync.status().backlog, 1);
    pair.a.concerns_become(&["peer_disconnected", "backlog_climbing"]).await;

    pair.cable.swallow(false);
    pair.b.gets_rows(1).await;
    pair.a.concerns_become(&[]).await;
}

#[tokio::test]
async fn heartbeats_and_announcements_pass_a_round_that_waits_for_the_database() {
    let pair = Pair::start().await;
    let lock = hold_write_lock(&pair.b).await;

    pair.a.put("x").await;
    pair.a.sync.announce("role", Bytes::from("yielded"));
    let view = view_becomes(&pair.b, "heard it", |view| view.announcements.contains_key("role")).await;
    assert!(!view.announcements["role"].caught_up);
    let mut heard = pair.a.sync.peer().borrow().last_heard;
    for _ in 0..2 {
        heard = view_becomes(&pair.a, "heard a heartbeat", |view| view.last_heard > heard).await.last_heard;
    }

    drop(lock);
    view_becomes(&pair.b, "caught up", |view| view.announcements["role"].caught_up).await;
    assert_eq!((pair.b.rows(), pair.b.sync.status().counters.connections), (1, 1));
}

#[tokio::test]
async fn an_announcement_ends_with_the_connection_and_is_made_again_on_the_next() {
    let pair = impatient_pair().await;
    pair.a.sync.announce("role", Bytes::from("primary"));
    view_becomes(&pair.b, "heard it", |view| !view.announcements.is_empty()).await;

    pair.cable.swallow(true);
    let view = view_becomes(&pair.b, "disconnected", |view| !view.connected).await;
    assert!(view.announcements.is_empty() && view.name.as_deref() == Some("a"));

    pair.cable.swallow(false);
    let view = view_becomes(&pair.b, "heard it again", |view| !view.announcements.is_empty()).await;
    assert_eq!(view.announcements["role"].payload, "primary");
}

#[tokio::test]
async fn skew_is_reported_on_both_and_pauses_expiry_while_it_lasts() {
    const YEAR_SECONDS: i64 = 365 * 24 * 60 * 60;
    let Pair { a, b, cable: _cable } = Pair::start().await;

    a.set_clock_ahead(YEAR_SECONDS);
    for node in [&a, &b] {
        node.concerns_become(&["clock_skew"]).await;
        assert!(node.db.expiry_paused());
    }
    assert!((b.sync.status().clock_skew_ms.unwrap() / 1000 - YEAR_SECONDS).abs() < 30);

    a.set_clock_ahead(0);
    b.concerns_become(&[]).await;
    assert!(!b.db.expiry_paused());
}

#[tokio::test]
async fn a_link_so_slow_that_one_frame_outlasts_the_silence_limit_still_carries_a_round() {
    let pair = impatient_pair().await;
    pair.cable.trickle();

    pair.a.run("INSERT INTO tags VALUES ('big', randomblob(70000))").await;
    pair.b.gets_rows(1).await;
}

#[tokio::test]
async fn a_patient_node_beats_often_enough_for_an_impatient_peer() {
    let with = |name, seconds| SyncOptions { failover_after: Duration::from_secs(seconds), ..options(name) };
    let pair = Pair::start_with(with("a", 3600), with("b", 5)).await.connected().await;

    let mut heard = None;
    for _ in 0..4 {
        heard = view_becomes(&pair.b, "heard a heartbeat", |view| view.last_heard > heard).await.last_heard;
    }
    assert_eq!(pair.b.sync.status().counters.connections, 1);
}

#[tokio::test]
async fn expiry_waits_to_see_the_peers_clock_and_puts_up_with_some_drift() {
    let alone = Node::start(options("a")).await;
    assert!(alone.db.expiry_paused());

    let pair = Pair::start().await;
    pair.a.set_clock_ahead(300);
    pair.b.concerns_become(&["clock_skew"]).await;
    assert!(!pair.b.db.expiry_paused());
}
