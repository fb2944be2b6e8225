//! Alarms that come in other files: the legacy queue, and a LocalDb file that was set aside.

use std::fs;
use std::path::Path;

use localdb_node::alarms::{DeadLetter, Event, ReceiptStatus, SinkOptions, Tally, legacy};
use localdb_node::concern::Severity;
use localdb_node::historian::Outcome;
use rusqlite::Connection;
use sha2::{Digest, Sha256};

use crate::harness::{Sink, event_json, eventually};

/// The file is in use until the connection is dropped.
pub fn legacy_queue(path: &Path, labels: &[&str]) -> Connection {
    let file = Connection::open(path).unwrap();
    file.execute_batch(
        "PRAGMA journal_mode = WAL;
         CREATE TABLE Queue (RowId INTEGER PRIMARY KEY AUTOINCREMENT, AlarmId TEXT, EnqueuedUtc TEXT, PayloadJson TEXT,
             AttemptCount INTEGER DEFAULT 0, LastAttemptUtc TEXT, LastError TEXT, DeadLettered INTEGER DEFAULT 0)",
    )
    .unwrap();
    for (row, label) in labels.iter().enumerate() {
        let values = (label.split('.').next(), format!("2026-12-01T10:00:00.{row:07}Z"), event_json(label));
        file.execute("INSERT INTO Queue (AlarmId, EnqueuedUtc, PayloadJson) VALUES (?, ?, ?)", values)
            .unwrap();
    }
    file
}

#[tokio::test]
async fn every_column_carries_over_and_capacity_does_not_apply() {
    let mut node = Sink::with(SinkOptions { capacity: 1, ..SinkOptions::default() });
    let history = "UPDATE Queue SET AttemptCount = 10, LastAttemptUtc = '2026-12-01T11:00:00.1234567Z',
                   LastError = 'gateway said no', DeadLettered = 1 WHERE RowId = 2";
    legacy_queue(&node.path("legacy.db"), &["b", "dead", "a", "b"]).execute_batch(history).unwrap();

    node.restart();

    let [letter] = node.dead().try_into().unwrap();
    assert_eq!((&*letter.enqueued_at_utc, letter.attempt_count), ("2026-12-01T10:00:00.0000001Z", 10));
    assert_eq!(letter.last_attempt_utc.as_deref(), Some("2026-12-01T11:00:00.1234567Z"));
    assert_eq!(letter.last_error.as_deref(), Some("gateway said no"));
    assert!(!node.path("legacy.db").exists() && node.path("legacy.db.migrated").exists());
    assert_eq!(node.give(&["a"]), [ReceiptStatus::Duplicate]);
    node.drain().await;
    assert_eq!(node.historian.accepted(), ["b", "a"]);
}

#[tokio::test]
async fn an_older_file_with_fewer_columns_and_its_own_spelling_gives_the_same_event() {
    let mut node = Sink::new();
    let payload = r#"{"AlarmId":"K\u00FChler","TimestampUtc":"2027-01-02T08:00:00.0000000","Message":"K\u00FChler","User":null}"#;
    let file = Connection::open(node.path("legacy.db")).unwrap();
    file.execute_batch(&format!(
        "CREATE TABLE queue (payloadjson, Extra); INSERT INTO queue VALUES ('{payload}', 1)"
    ))
    .unwrap();
    drop(file);

    node.restart();

    assert_eq!(node.give(&["Kühler"]), [ReceiptStatus::Duplicate]);
    assert_eq!(node.column("SELECT payload_json FROM alarm_sf_events"), [payload]);
}

#[tokio::test]
async fn a_row_that_does_not_parse_becomes_a_dead_letter_named_by_its_bytes() {
    let mut node = Sink::new();
    let torn = "INSERT INTO Queue (AlarmId, PayloadJson) VALUES ('x', '{\"torn'), ('y', CAST(x'fffe' AS TEXT)), (NULL, NULL)";
    legacy_queue(&node.path("legacy.db"), &["good"]).execute_batch(torn).unwrap();

    node.restart();
    node.drain().await;

    assert_eq!((node.historian.accepted(), node.depth()), (vec!["good".into()], (0, 3)));
    assert_eq!(node.dead()[0].id, format!("00000000T000000.000Z-{}", hex::encode(Sha256::digest("{\"torn"))));
    assert_eq!(node.dead()[1].payload_base64.as_deref(), Some("//4="));
}

#[tokio::test]
async fn rows_that_a_crash_left_in_the_write_ahead_log_count() {
    let mut node = Sink::new();
    let _crashed = legacy_queue(&node.path("running.db"), &["a", "b"]);
    for suffix in ["", "-wal"] {
        fs::copy(node.path(&format!("running.db{suffix}")), node.path(&format!("legacy.db{suffix}")))
            .unwrap();
    }
    assert_eq!(legacy::dry_run(&node.path("legacy.db"), node.db.path()).unwrap().new, 2);

    node.restart();

    assert_eq!(node.depth(), (2, 0));
    assert_eq!(legacy::dry_run(&node.path("legacy.db.migrated"), node.db.path()).unwrap().read, 2);
}

#[tokio::test]
async fn after_a_crash_before_the_rename_only_the_rename_is_left_but_another_file_is_migrated() {
    let mut node = Sink::new();
    legacy_queue(&node.path("legacy.db"), &["first"]);
    node.restart();
    node.drain().await;
    node.pass_seconds(7 * 86_400);
    node.sink.expire().unwrap();

    fs::rename(node.path("legacy.db.migrated"), node.path("legacy.db")).unwrap();
    node.restart();
    assert_eq!((node.depth(), node.path("legacy.db").exists()), ((0, 0), false));

    legacy_queue(&node.path("legacy.db"), &["second"]);
    node.restart();
    assert_eq!((node.depth(), node.path("legacy.db.migrated.2").exists()), ((1, 0), true));
}

#[tokio::test]
async fn a_migration_that_fails_midway_takes_nothing_and_leaves_the_file() {
    let mut node = Sink::new();
    legacy_queue(&node.path("legacy.db"), &["a", "b"]);
    let fault =
        "CREATE TRIGGER fault BEFORE INSERT ON alarm_sf_migrations BEGIN SELECT raise(FAIL, 'no room'); END";
    node.db.execute_batch(fault).unwrap();

    node.restart();

    assert_eq!((node.depth(), node.path("legacy.db").exists()), ((0, 0), true));
    assert_eq!(node.concern("legacy_failed"), Some(Severity::Degraded));
}

#[tokio::test]
async fn a_file_that_is_no_database_is_reported_and_kept() {
    let mut node = Sink::new();
    fs::write(node.path("legacy.db"), "not a database, but long enough to have a header").unwrap();

    node.restart();

    assert_eq!(
        (node.concern("legacy_failed"), node.path("legacy.db").exists()),
        (Some(Severity::Degraded), true)
    );
    assert_eq!(node.give(&["a"]), [ReceiptStatus::Stored]);
}

#[tokio::test]
async fn a_file_in_use_is_left_until_it_is_free() {
    let mut node = Sink::new();
    let user = legacy_queue(&node.path("legacy.db"), &["a"]);
    node.restart();
    assert_eq!((node.concern("legacy_in_use"), node.depth()), (Some(Severity::Degraded), (0, 0)));

    drop(user);
    tokio::spawn(node.sink.clone().run());

    assert_eq!(node.historian.wait_for(1).await, ["a"]);
    eventually(|| node.concern("legacy_in_use"), Option::is_none).await;
}

#[tokio::test]
async fn a_dry_run_counts_and_changes_nothing() {
    let node = Sink::new();
    node.give(&["delivered"]);
    node.drain().await;
    node.give(&["pending"]);
    fs::create_dir(node.path("old")).unwrap();
    let path = node.path("old/queue.db");
    let torn = "INSERT INTO Queue (PayloadJson) VALUES ('torn')";
    legacy_queue(&path, &["delivered", "pending", "new", "new"]).execute_batch(torn).unwrap();
    let before = fs::read(&path).unwrap();

    assert_eq!(
        legacy::dry_run(&path, node.db.path()).unwrap(),
        Tally { read: 5, new: 2, already_there: 3, dead: 1 }
    );
    assert_eq!(legacy::dry_run(&path, &node.path("none.db")).unwrap().new, 4);

    assert_eq!((fs::read(&path).unwrap(), fs::read_dir(node.path("old")).unwrap().count()), (before, 1));
    assert_eq!((node.depth(), node.path("none.db").exists()), ((1, 0), false));
}

#[tokio::test]
async fn salvage_takes_a_files_pending_alarms_and_dead_letters_once() {
    let (old, new) = (Sink::new(), Sink::with(SinkOptions { capacity: 1, ..SinkOptions::default() }));
    old.historian.answer_for("bad", Outcome::Permanent("no such tag".into()));
    old.give(&["delivered", "bad"]);
    old.drain().await;
    old.give(&["pump.raise", "pump.clear"]);
    // Rows that came from the peer are in no particular order.
    old.db.execute_batch("UPDATE alarm_sf_events SET rowid = -rowid").unwrap();

    let carry = || localdb_node::alarms::salvage::carry(&old.db, true, &new.db).unwrap().tally;
    assert_eq!(carry(), Tally { read: 3, new: 3, already_there: 0, dead: 1 });
    assert_eq!(carry().new, 0);
    new.drain().await;

    assert_eq!(
        (new.historian.accepted(), new.dead()),
        (vec!["pump.raise".into(), "pump.clear".into()], old.dead())
    );
}

#[tokio::test]
async fn every_form_of_an_event_has_one_id_by_migration_import_and_intake() {
    let clean = r#"{"AlarmId":"Kühler 工場","TimestampUtc":"2027-01-02T08:00:00Z","Severity":700}"#;
    let mut forms = vec![
        format!("\u{feff}{clean}\r\n\r\n"),
        clean.replace(',', ",\r\n  "),
        clean.replace("AlarmId", "alarmId").replace("Timestamp", "timestamp").replace("700", "\"700\""),
        clean.replace("08:00:00Z", "09:00:00+01:00"),
        clean.replace('Z', ""),
    ];
    forms.extend((1..=9).map(|digits| clean.replace('Z', &format!(".{}Z", "0".repeat(digits)))));
    let id = Event::parse(clean).unwrap().id().to_owned();

    for encoding in ["UTF-8", "UTF-16le"] {
        let mut node = Sink::new();
        let file = Connection::open(node.path("legacy.db")).unwrap();
        let create = "CREATE TABLE Queue (PayloadJson, AttemptCount, DeadLettered)";
        file.execute_batch(&format!("PRAGMA encoding = '{encoding}'; PRAGMA synchronous = OFF; {create}"))
            .unwrap();
        for form in &forms {
            file.execute("INSERT INTO Queue VALUES (?1, '3', 'True'), (?2, 0, 0)", (form, form.as_bytes()))
                .unwrap();
        }
        drop(file);

        node.restart();

        let [letter] = node.dead().try_into().unwrap();
        assert_eq!((&letter.id, letter.attempt_count, node.depth()), (&id, 3, (0, 1)));
        for form in &forms {
            assert_eq!(Event::parse_all(form.as_bytes()).unwrap()[0].id(), id);
            let export = format!("\u{feff}\r\n{}\r\n\r\n", serde_json::json!({ "payload_json": form }));
            for line in [form, &export] {
                assert_eq!(
                    node.sink.import_dead(DeadLetter::parse_all(line.as_bytes()).unwrap()).unwrap().new,
                    0
                );
            }
        }
    }
}
