//! `verify` and `rows`.

use std::time::Duration;

use localdb_node::engine::{LocalDb, Options};
use rusqlite::config::DbConfig;
use serde_json::json;

use crate::harness::{Machine, Pair, eventually};
use crate::recovery::DATABASE;

#[tokio::test]
async fn verify_exits_0_when_equal_1_when_different_and_2_when_it_cannot_compare() {
    let mut pair = Pair::new();
    pair.start().await;
    pair.first.store(41, b"configuration");
    let equal = pair.second.command(&["verify"]).await;
    assert!(equal.code == Some(0) && equal.stdout.contains("deployment_pointer"), "{equal:#?}");

    pair.second.stop().await;
    pair.first.wait_for(|status| !status.sync.connected).await;
    let alone = pair.first.command(&["verify"]).await;
    alone.assert_refused(&["not connected"]);
    assert_eq!((alone.code, pair.second.command(&["verify"]).await.code), (Some(2), Some(2)));

    let file = rusqlite::Connection::open(pair.second.path(DATABASE)).unwrap();
    file.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false).unwrap();
    file.execute("UPDATE deployment_pointer SET revision_hash = 'tampered'", ()).unwrap();
    drop(file);
    pair.second.start().await;
    pair.wait_until_connected().await;
    let different = pair.first.command(&["verify", "--json"]).await;
    let tables = different.json()["tables"].as_array().unwrap().clone();
    let differing: Vec<_> = tables.iter().filter(|it| it["equal"] == false).map(|it| &it["table"]).collect();
    assert_eq!((different.code, differing), (Some(1), vec![&json!("deployment_pointer")]));
}

#[tokio::test]
async fn a_parked_row_is_listed_and_goes_in_once_its_cause_is_gone() {
    let mut pair = Pair::new();
    pair.start().await;
    pair.second.execute(
        "CREATE TRIGGER refuse BEFORE INSERT ON deployment_pointer BEGIN SELECT RAISE(ABORT, 'not here'); END",
    );
    pair.first.store(41, b"configuration");
    pair.second.wait_for_reason("rows_parked").await;

    let parked = pair.second.command(&["rows", "parked", "--json"]).await.json();
    assert_eq!(parked[0]["key"], json!(["site-a", 41]));
    assert!(pair.second.command(&["rows", "parked"]).await.stdout.contains("not here"));
    assert_eq!(pair.second.command(&["rows", "retry"]).await.code, Some(1));

    pair.second.execute("DROP TRIGGER refuse");
    assert_eq!(pair.second.command(&["rows", "retry"]).await.code, Some(0));
    assert_eq!(pair.second.count("SELECT count(*) FROM deployment_pointer"), 1);
}

#[tokio::test]
async fn a_row_that_went_with_no_tombstone_is_shown_in_quarantine() {
    let mut pair = Pair::new();
    pair.start().await;
    pair.first.store(41, b"configuration");
    pair.assert_converged(&["deployment_pointer"]).await;
    pair.second.stop().await;

    pair.first.execute("DELETE FROM deployment_pointer");
    forget_tombstones(pair.first.stop().await).await;
    pair.start().await;
    pair.second.wait_for(|status| status.sync.quarantined_rows == 1).await;

    let kept = pair.second.command(&["rows", "quarantined", "--json"]).await.json();
    assert_eq!(
        (&kept[0]["table"], &kept[0]["values"]["generation"]),
        (&json!("deployment_pointer"), &json!(41))
    );
}

/// As a node does that runs unpaired for longer than the retention.
async fn forget_tombstones(machine: &Machine) {
    let options = Options { tombstone_retention: Duration::ZERO, ..Options::default() };
    let db = LocalDb::open(machine.path(DATABASE), options).unwrap();
    let pruned = || db.maintain().map(|()| db.stats().tombstones_pruned).unwrap();
    eventually(pruned, |count| *count > 0).await;
}
