//! What `restore` and `reseed` take from the file that they replace, and who can read their copies.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use localdb_node::engine::offline;

use crate::harness::{Finished, Machine, Pair, eventually};
use crate::recovery::{DATABASE, buffering, deliver, queued, raise, succeed};

/// The second node, stopped and reseeded, had A0000 to A0002 from its peer and A0003 to itself. The peer,
/// also stopped, has since delivered A0000 so long ago that its ledger has forgotten it.
async fn reseeded_from_an_old_file() -> Pair {
    let mut pair = Pair::new();
    buffering(&mut pair.first).set("redundancy.failover_after", "60s");
    buffering(&mut pair.second).set("redundancy.failover_after", "60s");
    pair.start().await;
    pair.first.store(41, b"configuration");
    raise(&pair.first, 0..3).await;
    pair.assert_converged(&["alarm_sf_events"]).await;
    pair.first.stop().await;
    raise(&pair.second, 3..4).await;
    pair.second.stop().await;
    deliver(pair.first.start().await, "A0000");
    pair.first.execute("DELETE FROM alarm_sf_delivered");
    pair.first.stop().await;
    assert_eq!(succeed(&pair.second, &["reseed"]).await["alarms"]["new"], 4);
    pair
}

#[tokio::test]
async fn reseeding_an_old_file_repeats_nothing_that_the_peer_delivered_long_ago() {
    let mut pair = reseeded_from_an_old_file().await;

    pair.start().await;

    eventually(|| pair.second.count("SELECT count(*) FROM alarm_sf_held"), |held| *held == 0).await;
    pair.assert_converged(&["alarm_sf_events"]).await;
    assert_eq!(pair.first.count("SELECT count(*) FROM alarm_sf_events WHERE alarm_id > 'A0000'"), 3);
    assert_eq!(queued(&pair.first), 3);
}

#[tokio::test]
async fn a_node_that_was_reseeded_twice_and_is_alone_has_every_alarm_and_its_deployment() {
    let mut pair = reseeded_from_an_old_file().await;
    succeed(&pair.second, &["reseed"]).await;

    pair.second.set("redundancy.failover_after", "100ms").start().await.wait_for_depth(4, 0).await;

    assert_eq!(pair.second.node().status().deployment.generation, Some(41));
}

#[tokio::test]
async fn a_standby_gives_its_alarms_to_a_primary_that_was_wiped_meanwhile() {
    let mut pair = reseeded_from_an_old_file().await;
    fs::remove_dir_all(pair.first.path("data")).unwrap();

    pair.start().await;

    pair.first.wait_for_depth(4, 0).await;
}

#[tokio::test]
async fn a_restore_keeps_what_became_of_dead_letters_and_the_records_of_migrations_and_evictions() {
    let mut machine = Machine::new("a");
    raise(buffering(&mut machine).start().await, 0..3).await;
    machine.execute("UPDATE alarm_sf_events SET dead_lettered = 1");
    succeed(&machine, &["backup", "old.db"]).await;
    machine.execute(
        "DELETE FROM alarm_sf_events WHERE alarm_id = 'A0000';
         UPDATE alarm_sf_events SET dead_lettered = 0 WHERE alarm_id = 'A0001';
         INSERT INTO alarm_sf_migrations VALUES ('fingerprint', '2027-01-01');
         UPDATE alarm_sf_totals SET evicted = 7",
    );

    succeed(machine.stop().await, &["restore", "old.db"]).await;

    let alarms = machine.start().await.node().status().alarms;
    assert_eq!((alarms.pending, alarms.dead, alarms.evicted), (1, 1, 7));
    assert_eq!(machine.count("SELECT count(*) FROM alarm_sf_migrations"), 1);
}

#[tokio::test]
async fn copies_of_the_database_are_private_and_a_reseed_makes_none_elsewhere() {
    let mut machine = Machine::new("a");
    machine.start().await.stop().await;
    let folder = offline::scratch_folder().unwrap();

    offline::copy_untouched(&machine.path(DATABASE), &folder.path().join("copy")).unwrap();

    let mode = |name| fs::metadata(folder.path().join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["", "copy", "copy-wal"].map(mode), [0o700, 0o600, 0o600]);
    let reseeded = Finished::of(machine.binary(&["reseed"]).env("TMPDIR", machine.path("absent"))).await;
    assert_eq!(reseeded.code, Some(0), "{reseeded:#?}");
}

#[tokio::test]
async fn an_alarm_that_changed_on_disk_becomes_a_dead_letter_and_the_peer_supplies_the_true_one() {
    for is_held in [false, true] {
        let mut pair = Pair::new();
        buffering(&mut pair.first);
        buffering(&mut pair.second);
        pair.start().await;
        raise(&pair.first, 0..3).await;
        pair.assert_converged(&["alarm_sf_events"]).await;
        pair.first.stop().await;
        pair.second.stop().await;
        if is_held {
            succeed(&pair.second, &["reseed"]).await;
        }
        let mut bytes = pair.second.read(DATABASE).unwrap();
        for at in 0..bytes.len() {
            if bytes[at..].starts_with(b"\"A0001\"") {
                bytes[at + 1] = b'B';
            }
        }
        pair.second.write(DATABASE, bytes);

        assert_eq!(succeed(&pair.second, &["reseed"]).await["alarms"]["dead"], 1, "held: {is_held}");

        pair.start().await;
        pair.second.wait_for_depth(3, 1).await;
        let dead = "SELECT count(*) FROM alarm_sf_events
                    WHERE dead_lettered AND alarm_id = 'B0001' AND last_error LIKE 'changed on disk%'";
        assert_eq!(pair.second.count(dead), 1);
    }
}
