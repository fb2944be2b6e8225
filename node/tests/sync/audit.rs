//! Copies that differ although both nodes have seen the same.

use crate::site::Pair;

async fn pair_whose_b_suffered(sql: &str) -> Pair {
    let pair = Pair::start().await;
    pair.a.put("x").await;
    pair.a.put("y").await;
    pair.converges().await;
    pair.b.db.maintain().unwrap();
    Pair { b: pair.b.restart_after(sql).await, ..pair }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_value_makes_both_unhealthy_until_the_row_is_written_again() {
    let pair = pair_whose_b_suffered("UPDATE tags SET value = 2 WHERE name = 'x'").await;

    for node in [&pair.a, &pair.b] {
        node.concerns_become(&["diverged"]).await;
        assert_eq!(node.sync.status().diverged_tables, ["tags"]);
        assert!(!node.sync.verify().await.unwrap()[0].equal);
    }
    assert_eq!(pair.full_rounds(), 2);

    pair.a.put("x").await;
    pair.a.concerns_become(&[]).await;
    pair.b.concerns_become(&[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_record_stops_sync_before_the_peer_deletes_its_row() {
    let lose_one = "UPDATE localdb_records SET records = substr(records, 1, length(records) / 2)";
    let pair = pair_whose_b_suffered(lose_one).await;

    pair.b
        .status_becomes("stopped", |it| it.paused.as_ref().is_some_and(|why| why.contains("on record")))
        .await;
    assert_eq!((pair.a.rows(), pair.b.rows()), (2, 2));
    assert_eq!(pair.b.concerns().first().map(String::as_str), Some("sync_stopped"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_round_that_is_malformed_every_time_pauses_sync_and_keeps_the_connection() {
    // Each record ends with its epoch and the time of a delete.
    let change_an_epoch = "UPDATE localdb_records
        SET records = unhex(hex(substr(records, 1, length(records) - 16)) || printf('%016x%016x', 7, 0))";
    let pair = pair_whose_b_suffered(change_an_epoch).await;

    let paused = pair.a.status_becomes("paused", |it| it.paused.is_some()).await.paused.unwrap();
    assert!(paused.contains("malformed"), "{paused}");
    assert_eq!(pair.b.sync.status().counters.connections, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_vanished_row_stops_sync_and_is_not_taken_for_a_delete() {
    let pair = pair_whose_b_suffered("DELETE FROM tags WHERE name = 'x'").await;

    pair.b.concerns_become(&["sync_stopped"]).await;
    pair.a.concerns_become(&["sync_failing"]).await;
    assert_eq!(pair.a.rows(), 2);

    pair.b.put("x").await;
    pair.converges().await;
}
