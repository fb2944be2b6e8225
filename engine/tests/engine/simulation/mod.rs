//! Plays traces of writes, deliveries and faults against two real engines. See `docs/simulation.md`.

mod application;
mod oracle;
mod trace;
mod world;

use std::time::Instant;

use self::trace::Trace;
use self::world::World;

#[track_caller]
fn holds(traces: &[&str]) {
    for text in traces {
        if let Err(fault) = World::play(&Trace::parse(text)) {
            panic!("{fault}\nin: {text}");
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

#[test]
fn random_traces_keep_every_promise() {
    let (first, count) = (setting("LOCALDB_FIRST_SEED", 0), setting("LOCALDB_TRACES", 150));
    let started = Instant::now();
    for (done, seed) in (1..).zip(first..first + count) {
        let trace = Trace::random(seed);
        if let Err(fault) = World::play(&trace) {
            let shortest = trace.shrink(|shorter| World::play(shorter).is_err());
            let shrunk_fault = World::play(&shortest).expect_err("a trace replays identically");
            panic!("{shrunk_fault}\nin: {shortest}\nshrunk from seed {seed}: {fault}");
        }
        if done % 1000 == 0 || done == count {
            println!("{done} traces from seed {first} passed in {:.0?}", started.elapsed());
        }
    }
}

#[test]
fn a_seed_replays_identically_although_epochs_are_random() {
    for trace in (0..15).map(Trace::random) {
        assert_eq!(World::play(&trace), World::play(&trace), "{trace}");
    }
}

#[test]
fn shrinking_keeps_only_the_steps_that_matter() {
    let trace = Trace::parse("A put x, B pull, A crash, B put y, A tidy, B wipe");
    let fails = |trace: &Trace| ["crash", "wipe"].iter().all(|verb| trace.to_string().contains(verb));
    assert_eq!(trace.shrink(fails).to_string(), "A crash, B wipe");
}

#[test]
fn each_opening_writes_in_a_new_epoch() {
    holds(&["B clone, B put y, A put x", "A backup 1, A put xy, B pull, A restore 1, A put x"]);
}

#[test]
fn a_round_dies_with_its_link() {
    holds(&["A put x, B pull, A put y, B hop, B hop, B wipe, B hop", "A put x, B hop, B hop, A wipe, B hop"]);
}

#[test]
fn a_request_that_crossed_a_round_costs_no_full_round() {
    holds(&["A hop, A put x, B pull, A hop"]);
}

#[test]
fn a_tombstone_stays_while_an_older_write_is_on_its_way() {
    holds(&[trace::OLDER_WRITE_IN_FLIGHT]);
}

#[test]
fn a_peer_below_the_floor_gets_a_full_round() {
    holds(&["A put x, A flood 30", "B put x, A pull, B wipe"]);
}

#[test]
fn a_key_that_a_full_round_lacks_was_deleted() {
    holds(&["A put xy, B pull, B backup 1, A del y, B pull, B pull, A pull, A prune, B restore 1"]);
}

#[test]
fn a_delta_names_a_key_whose_tombstone_was_pruned() {
    holds(&["B put x, A pull, A del x, A forget", trace::PRUNED_KEY_IN_DELTA]);
}

#[test]
fn a_clock_far_ahead_is_adopted() {
    holds(&["A skew 30, A put x, A del x, B pull, B put x", "A skew 30, A put x, A del x, B clone, B put x"]);
}

#[test]
fn the_audit_mends_what_a_forgotten_tombstone_left() {
    holds(&[
        "A put x, B hop, B hop, B put x, A pull, B del x, B forget, B hop",
        trace::FORGOTTEN_TOMBSTONE,
        "B put x, B backup 1, A put x, B pull, A del x, B backup 2, A forget, B restore 1, A pull, B restore 2",
    ]);
}

#[test]
fn writes_that_are_not_folded_yet_count_everywhere() {
    holds(&[
        "A put x, A tidy, A del x, B pull",
        "B put x, A put x, A pull",
        "A put x, A crash, B pull",
        "A put x, A tidy, A crash, B pull",
        "A put x, B pull, A put y, B audit, B pull, B audit",
        "A put x, B pull, B put y, A wipe",
        "A put x, A del x, A tidy, B pull, B pull, A put x, A prune",
        "A mix xXy, A mix YyZz, A abort xz, B pull, B mix Yx",
    ]);
}

#[test]
fn a_parked_row_is_served_back_until_something_replaces_it() {
    holds(&[
        "B refuse abort, A put xy, B pull, A wipe, A pull",
        "B refuse rollback, A put xz, B pull, B put x, B allow, B retry",
        "B refuse ignore, A put x, B pull, B put x, A pull",
        "A put x, B pull, B refuse abort, A del x, B pull, A pull, B pull, B prune, B crash",
        "B refuse abort, A put x, B pull, B widen, A widen, B audit, A wipe",
    ]);
}

#[test]
fn a_spooled_round_resumes_on_a_new_connection() {
    holds(&["A big, A put x, B hop, B hop, B drip 40000, A del x, A redial, B drip 7, B redial, B hop"]);
}

#[test]
fn a_column_is_added_one_node_at_a_time() {
    holds(&["A put x, B hop, B hop, B widen, B hop, B put y, A pull, A put x, A widen, B pull"]);
}
