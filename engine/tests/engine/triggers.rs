//! The user's own triggers and constraints, and the parking of what they refuse.

use localdb_engine::rusqlite::types::Value;
use localdb_engine::{Extent, Outcome};

use crate::node::{NO_ROWS, Node, pair, sync};

const JOURNAL: &str = "CREATE TABLE journal (name);
    CREATE TRIGGER note AFTER INSERT ON tags BEGIN INSERT INTO journal VALUES (NEW.name); END";
const DISCARD: &str = "TRIGGER discard AFTER INSERT ON tags WHEN NEW.value = 'junk'
    BEGIN DELETE FROM tags WHERE name = NEW.name; END";

fn refuse_bad_values(node: &Node, timing: &str, action: &str) {
    node.run(&format!(
        "CREATE TABLE journal (name);
         CREATE TRIGGER picky {timing} INSERT ON tags WHEN NEW.value = 'bad'
         BEGIN INSERT INTO journal VALUES (NEW.name); {action}; END"
    ));
}

#[test]
fn a_refused_row_is_parked_and_the_rest_of_the_round_applies() {
    for (timing, action, reason) in [
        ("BEFORE", "SELECT RAISE(ABORT, 'no')", "no"),
        ("AFTER", "SELECT RAISE(FAIL, 'no')", "no"),
        ("AFTER", "SELECT RAISE(ROLLBACK, 'no')", "no"),
        ("BEFORE", "SELECT RAISE(IGNORE)", "ignored"),
        ("AFTER", "SELECT abs(-9223372036854775808)", "overflow"),
        ("AFTER", "UPDATE tags SET value = 'good' WHERE name = NEW.name", "replicated table"),
        ("AFTER", "DELETE FROM tags WHERE name = NEW.name", "replicated table"),
        ("BEFORE", "INSERT INTO tags VALUES (NEW.name || '2', 0)", "replicated table"),
        (
            "AFTER",
            "UPDATE tags SET value = 0 WHERE name = NEW.name; SELECT RAISE(IGNORE)",
            "replicated table",
        ),
    ] {
        let (a, b) = pair();
        refuse_bad_values(&b, timing, action);
        a.run("INSERT INTO tags VALUES ('a', 1), ('b', 'bad'), ('c', 3), ('d', 'bad')");
        sync(&a, &b);

        assert_eq!(b.tags(), ["'a' 1", "'c' 3"], "{action}");
        assert_eq!((b.stats().parked_rows, b.count("journal"), a.count("tags")), (2, 0, 4), "{action}");
        let parked = &b.parked().unwrap()[0];
        assert_eq!((parked.table.as_str(), &parked.key[..]), ("tags", &[Value::Text("b".into())][..]));
        assert!(parked.error.contains(reason), "{action}: {}", parked.error);

        assert_eq!(b.retry_parked().unwrap(), 0);
        b.run("DROP TRIGGER picky");
        assert_eq!((b.retry_parked().unwrap(), b.stats().parked_rows), (2, 0));
        assert_eq!(b.tags(), a.tags());
    }
}

#[test]
fn a_parked_row_survives_a_restart_and_a_full_round_back() {
    let (a, mut b) = pair();
    refuse_bad_values(&b, "BEFORE", "SELECT RAISE(ABORT, 'no')");
    a.run("INSERT INTO tags VALUES ('x', 'bad')");
    b.pull(&a);
    b.restart();
    assert_eq!(b.stats().parked_rows, 1);

    let wiped = Node::with_tags(|_| ());
    a.pull_extent(&b, Extent::Full);
    wiped.pull(&b);
    assert_eq!([a.tags(), wiped.tags()], [["'x' 'bad'"]; 2]);
}

#[test]
fn a_later_write_from_either_node_discards_the_parked_one() {
    let (a, b) = pair();
    refuse_bad_values(&b, "BEFORE", "SELECT RAISE(ABORT, 'no')");
    a.run("INSERT INTO tags VALUES ('x', 'bad'), ('y', 'bad'), ('z', 'bad')");
    sync(&a, &b);
    a.run("UPDATE tags SET value = 1 WHERE name = 'x'; DELETE FROM tags WHERE name = 'y'");
    b.run("INSERT INTO tags VALUES ('z', 3)");
    sync(&a, &b);
    assert_eq!(b.parked().unwrap(), []);
    assert_eq!([a.tags(), b.tags()], [["'x' 1", "'z' 3"]; 2]);
}

#[test]
fn a_parked_row_takes_an_added_column_as_the_table_would() {
    let (a, b) = pair();
    refuse_bad_values(&b, "BEFORE", "SELECT RAISE(ABORT, 'no')");
    a.run("INSERT INTO tags VALUES ('x', 'bad')");
    sync(&a, &b);
    let defaults = [
        "1",
        "1.0",
        "1.5",
        "'2'",
        "'2.0'",
        "'word'",
        "x'31'",
        "NULL",
        "-3",
        "true",
        "(4)",
        "word",
        "(CAST(5 AS TEXT))",
    ];
    for (number, kind) in ["REAL", "TEXT", "INTEGER", "BLOB"].into_iter().enumerate() {
        for (place, default) in defaults.into_iter().enumerate() {
            let statement = format!("ALTER TABLE tags ADD COLUMN c{number}_{place} {kind} DEFAULT {default}");
            a.run(&statement);
            b.run(&statement);
            assert_eq!(a.digest(), b.digest(), "{statement}");
        }
    }
}

#[test]
fn a_delete_that_a_local_foreign_key_forbids_is_parked() {
    for timing in ["", "DEFERRABLE INITIALLY DEFERRED"] {
        let (a, b) = pair();
        a.run("INSERT INTO tags VALUES ('used', 1), ('unused', 2)");
        sync(&a, &b);
        b.run(&format!("CREATE TABLE uses (tag REFERENCES tags {timing}); INSERT INTO uses VALUES ('used')"));
        a.run("DELETE FROM tags");
        sync(&a, &b);
        assert_eq!(b.tags(), ["'used' 1"]);
        assert!(b.parked().unwrap()[0].deleted);

        b.run("DELETE FROM uses");
        assert_eq!(b.retry_parked().unwrap(), 1);
        assert_eq!(b.tags(), NO_ROWS);
    }
}

#[test]
fn a_busy_file_parks_nothing_and_the_round_goes_in_later() {
    let (a, b) = pair();
    a.run("INSERT INTO tags VALUES ('x', 1)");
    let round = a.serve(&b, Extent::Needed).unwrap();
    b.run("PRAGMA busy_timeout = 10");
    let outsider = b.outsider();
    outsider.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(b.link_to(&a).apply(&round).unwrap_err().to_string().contains("locked"));

    drop(outsider);
    assert_eq!(b.link_to(&a).apply(&round).unwrap(), Outcome::Applied { rows_changed: 1 });
    assert_eq!(b.stats().parked_rows, 0);
}

#[test]
fn a_full_disk_parks_nothing_and_the_round_goes_in_later() {
    let (a, b) = pair();
    a.insert_many("tag", 100, "zeroblob(5000)");
    let round = a.serve(&b, Extent::Needed).unwrap();
    b.run("PRAGMA max_page_count = 50");
    assert!(b.link_to(&a).apply(&round).unwrap_err().is_disk_full());
    assert_eq!((b.count("tags"), b.stats().parked_rows, b.seen().highest()), (0, 0, 0));

    b.run("PRAGMA max_page_count = 5000");
    assert_eq!(b.link_to(&a).apply(&round).unwrap(), Outcome::Applied { rows_changed: 100 });
}

#[test]
fn a_local_table_kept_by_triggers_counts_the_rows_of_both_nodes() {
    let (a, b) = pair();
    b.run(
        "CREATE TABLE total (n); INSERT INTO total VALUES (0);
         CREATE TRIGGER up AFTER INSERT ON tags BEGIN UPDATE total SET n = n + 1; END;
         CREATE TRIGGER down AFTER DELETE ON tags BEGIN UPDATE total SET n = n - 1; END;
         INSERT INTO tags VALUES ('own', 0); REPLACE INTO tags VALUES ('own', 1)",
    );
    a.insert_many("tag", 5, "n");
    sync(&a, &b);
    a.run("UPDATE tags SET value = 9; DELETE FROM tags WHERE name = 'tag1'");
    sync(&a, &b);
    assert_eq!(b.rows("SELECT n FROM total"), ["5"]);
}

#[test]
fn a_trigger_for_local_writes_only_may_write_replicated_tables() {
    let (a, b) = pair();
    for node in [&a, &b] {
        node.run(
            "CREATE TRIGGER double AFTER INSERT ON tags WHEN localdb_is_local_write()
             BEGIN UPDATE tags SET value = value * 2 WHERE name = NEW.name; END",
        );
    }
    a.run("INSERT INTO tags VALUES ('x', 21)");
    sync(&a, &b);
    assert_eq!(b.tags(), ["'x' 42"]);
}

#[test]
fn a_trigger_that_stops_the_statement_cannot_hide_the_row() {
    for action in ["SELECT RAISE(FAIL, 'stop')", "SELECT RAISE(IGNORE)"] {
        let (a, b) = pair();
        refuse_bad_values(&a, "AFTER", action);
        a.write(|tx| anyhow::Ok(tx.execute_batch("INSERT INTO tags VALUES ('x', 'bad')").is_ok())).unwrap();
        sync(&a, &b);
        assert_eq!(b.tags(), ["'x' 'bad'"]);
    }
}

#[test]
fn nor_can_one_that_lives_only_within_the_write() {
    for (or, action) in [
        ("", "SELECT RAISE(FAIL, 'stop')"),
        ("", "SELECT RAISE(IGNORE)"),
        ("OR FAIL", "INSERT INTO tags VALUES (NULL, 0)"),
    ] {
        let (a, b) = pair();
        a.write(|tx| {
            tx.execute_batch(&format!("CREATE TRIGGER picky AFTER INSERT ON tags BEGIN {action}; END"))?;
            let stopped = tx.execute_batch(&format!("INSERT {or} INTO tags VALUES ('x', 1)")).is_err();
            assert_eq!(stopped, !action.contains("IGNORE"));
            anyhow::Ok(tx.execute_batch("DROP TRIGGER picky")?)
        })
        .unwrap();
        sync(&a, &b);
        assert_eq!(b.tags(), ["'x' 1"], "{action}");
    }
}

#[test]
fn a_trigger_fires_and_is_captured_however_it_was_created() {
    let ways: [fn(&mut Node); 8] = [
        |a| {
            a.run(&format!(
                "PRAGMA writable_schema = ON;
                 INSERT INTO sqlite_schema VALUES ('trigger', 'discard', 'tags', 0, 'CREATE {}');
                 PRAGMA writable_schema = RESET",
                DISCARD.replace('\'', "''")
            ));
        },
        |a| a.run(&format!("CREATE {DISCARD}")),
        |a| a.run(&format!("CREATE TEMP {DISCARD}")),
        |a| a.run(&format!("CREATE {DISCARD}; INSERT INTO tags VALUES ('same write', 'junk')")),
        |a| a.outsider().execute_batch(&format!("CREATE {DISCARD}")).unwrap(),
        |a| {
            a.outsider().execute_batch(&format!("CREATE {DISCARD}")).unwrap();
            a.restart();
        },
        |a| {
            a.run(&format!("CREATE {DISCARD}"));
            a.execute_batch("DROP TRIGGER discard; INSERT INTO tags VALUES (NULL, 0)").unwrap_err();
        },
        |a| {
            let create = format!("CREATE {DISCARD}");
            a.write(|tx| anyhow::Ok(tx.prepare_cached(&create).map(drop)?)).unwrap();
            a.write(|tx| {
                tx.prepare_cached(&create)?.execute(())?;
                anyhow::Ok(tx.execute("INSERT INTO tags VALUES ('same write', 'junk')", ())?)
            })
            .unwrap();
        },
    ];
    for (way, create) in ways.into_iter().enumerate() {
        let (mut a, b) = pair();
        create(&mut a);
        a.run("INSERT INTO tags VALUES ('x', 'junk'), ('y', 1)");
        sync(&a, &b);
        assert_eq!(b.tags(), ["'y' 1"], "way {way}");
    }
}

#[test]
fn a_trigger_created_from_outside_fires_for_the_next_round() {
    let (a, b) = pair();
    b.outsider().execute_batch(JOURNAL).unwrap();
    a.run("INSERT INTO tags VALUES ('x', 1)");
    b.pull(&a);
    assert_eq!(b.count("journal"), 1);
}

#[test]
fn the_trigger_of_a_view_fires() {
    let (a, b) = pair();
    a.run(
        "CREATE VIEW names AS SELECT name FROM tags;
         CREATE TRIGGER put INSTEAD OF INSERT ON names BEGIN INSERT INTO tags VALUES (NEW.name, 0); END;
         INSERT INTO names VALUES ('x')",
    );
    b.pull(&a);
    assert_eq!(b.tags(), ["'x' 0"]);
}

/// A try for each such row would take hours.
#[test]
fn a_great_many_rows_that_roll_the_transaction_back_are_all_parked() {
    let (a, b) = pair();
    refuse_bad_values(&b, "AFTER", "SELECT RAISE(ROLLBACK, 'no')");
    a.insert_many("tag", 20_000, "iif(n % 2, 'bad', n)");
    sync(&a, &b);
    assert_eq!((b.count("tags"), b.stats().parked_rows), (10_000, 10_000));
}

#[test]
fn a_large_round_fires_the_users_triggers() {
    let (a, b) = pair();
    b.run(JOURNAL);
    a.insert_many("tag", 5000, "n");
    sync(&a, &b);
    assert_eq!(b.count("journal"), 5000);
}

#[test]
fn writes_are_captured_after_a_large_round_whether_it_applied_or_failed() {
    let (a, b) = pair();
    let write_one = "INSERT INTO tags VALUES ('from b ' || random(), 0)";
    b.run(write_one);
    a.insert_many("tag", 5000, "n");

    b.run("PRAGMA max_page_count = 1");
    assert!(b.link_to(&a).apply(&a.serve(&b, Extent::Needed).unwrap()).unwrap_err().is_disk_full());
    b.run("PRAGMA max_page_count = 1000000");
    b.run(write_one);
    b.pull(&a);
    b.run(write_one);

    sync(&a, &b);
    assert_eq!(a.count("tags"), 5003);
}
