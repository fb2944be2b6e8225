//! A file of each format opens whole. The files beside this one were written by the builds of those formats.

use std::fs;
use std::path::{Path, PathBuf};

use localdb_node::deployment::DeploymentState;
use localdb_node::engine::FORMAT_VERSION;
use rusqlite::{Connection, OpenFlags};

use crate::harness::{Historian, Machine, Pair, event};
use crate::recovery::DATABASE;

const TABLES: [&str; 2] = ["alarm_sf_events", "alarm_sf_delivered"];

fn stored(format: i64) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/it/formats/{format}.db"))
}

fn artifact_bytes() -> Vec<u8> {
    b"line 4, release 7\n".repeat(100)
}

/// It ends up with a cached deployment, a delivered alarm, a dead letter, and pending alarms that its peer lacks.
async fn write_sample(to: &Path) {
    let mut pair = Pair::delivering_to(&Historian::new(), "external").await;
    pair.start().await;
    pair.first.store(7, &artifact_bytes());
    pair.second.give(&["delivered", "dead"]).await;
    pair.first.wait_for_depth(2, 0).await;
    pair.second.stop().await;

    let (delivered, dead) = (event("delivered"), event("dead"));
    pair.first.execute(&format!(
        "DELETE FROM alarm_sf_events WHERE id = '{0}';
         INSERT INTO alarm_sf_delivered VALUES ('{0}', '2027-01-02T09:00:00.0000000Z');
         UPDATE alarm_sf_events SET dead_lettered = 1, last_error = 'refused' WHERE id = '{1}'",
        delivered.id(),
        dead.id()
    ));
    pair.first.db().maintain().unwrap();
    pair.first.give(&["pump.raise", "pump.clear"]).await;
    pair.first.db().backup(to).unwrap();
}

fn layout(file: &Path) -> Vec<String> {
    let file = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
    let mut select = file.prepare("SELECT sql FROM sqlite_schema WHERE sql NOTNULL ORDER BY name").unwrap();
    select.query_map((), |row| row.get(0)).unwrap().collect::<Result<_, _>>().unwrap()
}

#[tokio::test]
async fn the_layout_changes_only_with_the_format_version() {
    let (scratch, stored) = (Machine::new("scratch"), stored(FORMAT_VERSION));
    write_sample(&scratch.path("now.db")).await;
    if !stored.exists() {
        fs::copy(scratch.path("now.db"), &stored).unwrap();
        panic!("format {FORMAT_VERSION} had no sample; commit {}", stored.display());
    }
    assert_eq!(layout(&scratch.path("now.db")), layout(&stored));
}

#[tokio::test]
async fn a_file_of_every_format_boots_replicates_and_delivers() {
    for format in 1..=FORMAT_VERSION {
        let historian = Historian::new();
        let mut pair = Pair::delivering_to(&historian, "external").await;
        pair.first.write(DATABASE, fs::read(stored(format)).unwrap());
        pair.start().await;
        pair.assert_converged(&TABLES).await;

        for machine in [&pair.first, &pair.second] {
            machine.wait_for_state(DeploymentState::RunningFromCache).await;
            assert_eq!(machine.read("run/artifact"), Some(artifact_bytes()));
            machine.give(&["delivered"]).await;
            machine.wait_for_depth(2, 1).await;
            assert_eq!(machine.count("SELECT count(*) FROM localdb_versions WHERE deleted"), 1);
        }
        pair.second.appoint("primary", "10m").await;
        pair.first.wait_for_depth(0, 1).await;
        assert_eq!(historian.accepted(), ["pump.raise", "pump.clear"]);
    }
}
