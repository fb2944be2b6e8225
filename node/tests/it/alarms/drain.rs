//! Batches, order, the ledger and the gate, with a historian that says what it means.

use std::time::{Duration, Instant};

use localdb_node::alarms::{DeadFilter, DrainState, Drained, Event, SinkOptions};
use localdb_node::concern::Severity;
use localdb_node::gate::Role;
use localdb_node::historian::{Failure, Outcome};

use super::numbered;
use crate::harness::{PATIENCE, Sink, event, event_json, eventually, within};

fn in_batches_of(batch_size: usize) -> Sink {
    Sink::with(SinkOptions { batch_size, ..SinkOptions::default() })
}

fn idle_for(seconds: u64) -> Drained {
    Drained::Idle { retry_in: Some(Duration::from_secs(seconds)) }
}

#[tokio::test]
async fn a_backlog_goes_oldest_first_batch_after_batch_and_into_the_ledger() {
    let node = in_batches_of(2);
    node.give(&["e", "d", "c", "b", "a"]);
    node.pass_seconds(90);
    assert_eq!(node.status().oldest_age_seconds, Some(90));

    assert_eq!(node.drain().await, Drained::Idle { retry_in: None });

    assert_eq!(node.historian.calls(), [vec!["e", "d"], vec!["c", "b"], vec!["a"]]);
    assert_eq!((node.depth(), node.column("SELECT id FROM alarm_sf_delivered").len()), ((0, 0), 5));
    let status = node.status();
    assert_eq!(
        (status.drain_state, status.counters.delivered, status.oldest_age_seconds),
        (DrainState::Idle, 5, None)
    );
    assert!(status.last_drain.is_some() && status.last_success == status.last_drain);
}

#[tokio::test]
async fn batches_are_limited_in_bytes_too() {
    let node = Sink::new();
    let padded =
        |label| event_json(label).replace('{', &format!(r#"{{"Padding":"{}","#, "x".repeat(400_000)));
    node.sink.enqueue(["a", "b", "c"].map(|label| Event::parse(&padded(label)).unwrap()).into()).unwrap();

    node.drain().await;

    assert_eq!(node.historian.calls(), [vec!["a", "b"], vec!["c"]]);
}

#[tokio::test]
async fn while_an_event_awaits_a_retry_later_ones_of_its_alarm_wait_and_others_flow() {
    let node = in_batches_of(2);
    node.historian.answer_for("pump.raise", Outcome::Retry("tag is locked".into()));
    node.give(&["pump.raise", "fan.raise", "pump.clear", "fan.clear"]);

    assert_eq!(node.drain().await, idle_for(1));
    node.give(&["pump.again", "valve"]);
    assert_eq!(node.drain().await, idle_for(1));
    assert_eq!(node.historian.accepted(), ["fan.raise", "fan.clear", "valve"]);
    assert_eq!(node.status().drain_state, DrainState::BackingOff);

    node.historian.accept_all();
    node.pass_seconds(1);
    node.drain().await;
    assert_eq!(node.historian.accepted()[3..], ["pump.raise", "pump.clear", "pump.again"]);
}

#[tokio::test]
async fn an_event_waits_its_own_turn_on_the_ladder_until_its_attempts_are_spent() {
    let node = Sink::with(SinkOptions { max_attempts: 7, ..SinkOptions::default() });
    node.historian.answer_for("bad", Outcome::Retry("tag is locked".into()));
    node.give(&["bad"]);

    for (round, wait) in [1, 2, 5, 15, 60, 60].into_iter().enumerate() {
        node.give(&[format!("good{round}")]);
        assert_eq!(node.drain().await, idle_for(wait));
        node.pass_seconds(wait as i64);
    }
    node.give(&["last"]);
    node.drain().await;

    let [letter] = node.dead().try_into().unwrap();
    assert_eq!(letter.attempt_count, 7);
    assert!(letter.last_error.unwrap().contains("tag is locked"));
}

#[tokio::test]
async fn a_clock_that_steps_back_does_not_prolong_a_wait() {
    let node = Sink::new();
    node.historian.answer_for("slow", Outcome::Retry(String::new()));
    node.give(&["slow", "good"]);
    node.drain().await;

    node.historian.accept_all();
    node.pass_seconds(-86_400);
    node.drain().await;

    assert_eq!(node.historian.accepted(), ["good", "slow"]);
}

#[tokio::test]
async fn a_retried_dead_letter_is_not_overlooked_behind_a_waiting_alarm() {
    let node = Sink::new();
    node.historian
        .answer(|_| Ok(vec![Outcome::Permanent("no".into()), Outcome::Retry(String::new()), Outcome::Ack]));
    node.give(&["dead", "waiting", "good"]);
    node.drain().await;

    node.historian.accept_all();
    node.sink.retry_dead(&DeadFilter::default()).unwrap();
    node.drain().await;

    assert_eq!(node.historian.accepted(), ["good", "dead"]);
}

#[tokio::test]
async fn a_refused_batch_is_split_until_only_the_culprits_die() {
    let node = Sink::new();
    node.historian.fail_batches_with("bad", Failure::Refused("HTTP 422: no such tag".into()));
    let good = numbered("pump.", 150);
    node.give(&[&good[..37], &["bad1".into()], &good[37..], &["bad2".into()]].concat());

    node.drain().await;

    assert_eq!((node.historian.accepted(), node.depth()), (good, (0, 2)));
    assert!(node.dead().iter().all(|letter| letter.last_error.as_deref() == Some("HTTP 422: no such tag")));
    assert!(node.historian.calls().len() < 40, "{}", node.historian.calls().len());
}

#[tokio::test]
async fn a_batch_that_is_only_too_large_loses_nothing() {
    let node = Sink::new();
    node.historian.answer(|labels| match labels.len() {
        ..=7 => Ok(vec![Outcome::Ack; labels.len()]),
        _ => Err(Failure::Refused("HTTP 413".into())),
    });
    node.give(&numbered("a", 100));

    node.drain().await;

    assert_eq!((node.historian.accepted(), node.depth()), (numbered("a", 100), (0, 0)));
}

#[tokio::test]
async fn a_stored_payload_that_does_not_parse_dies_unsent_and_blocks_nothing() {
    let node = Sink::new();
    node.give(&["pump.raise", "pump.clear"]);
    node.db.execute_batch("UPDATE alarm_sf_events SET payload_json = '{\"torn' WHERE rowid = 1").unwrap();

    node.drain().await;

    assert_eq!(node.historian.calls(), [["pump.clear"]]);
    assert!(node.dead()[0].last_error.as_ref().unwrap().starts_with("the payload does not parse"));
}

const ALTER_RAISES: &str =
    "UPDATE alarm_sf_events SET payload_json = replace(payload_json, 'raise', 'raisf')";

#[tokio::test]
async fn a_paired_node_writes_nothing_over_the_peers_copy_of_a_damaged_alarm_for_a_day() {
    let node = Sink::paired();
    node.give(&(0..150).map(|number| format!("pump.raise {number}")).collect::<Vec<_>>());
    node.give(&["pump.clear"]);
    node.db.execute_batch(ALTER_RAISES).unwrap();
    let stamps = || {
        node.column("SELECT CAST(hlc AS TEXT) FROM localdb_versions WHERE table_name = 'alarm_sf_events' AND NOT deleted")
    };
    let before = stamps();

    node.drain().await;
    assert_eq!((node.historian.accepted(), node.depth()), (vec!["pump.clear".into()], (150, 0)));
    assert_eq!(stamps(), before[1..]);
    assert!(node.concern("alarms_damaged").is_some());

    node.pass_seconds(24 * 60 * 60);
    node.drain().await;
    assert_eq!((node.depth(), node.concern("alarms_damaged")), ((0, 150), None));
}

#[tokio::test]
async fn a_stored_payload_that_has_changed_is_never_sent_under_the_true_id() {
    let node = Sink::new();
    node.give(&["pump.raise", "pump.clear"]);
    node.db.execute_batch(ALTER_RAISES).unwrap();

    node.drain().await;

    assert_eq!(node.historian.calls(), [["pump.clear"]]);
    assert!(node.dead()[0].last_error.as_ref().unwrap().starts_with("changed on disk"));
}

#[tokio::test]
async fn the_ledger_outranks_a_copy_that_is_already_in_the_queue() {
    let node = Sink::new();
    node.give(&["late", "fresh"]);
    let entry = format!(
        "INSERT INTO alarm_sf_delivered VALUES ('{}', '2027-01-02T09:00:00.0000000Z')",
        event("late").id()
    );
    node.db.execute_batch(&entry).unwrap();

    node.drain().await;

    assert_eq!((node.historian.accepted(), node.depth()), (vec!["fresh".into()], (0, 0)));
}

#[tokio::test]
async fn events_that_each_claim_to_follow_the_other_both_go() {
    let node = Sink::new();
    node.give(&["pump.raise", "pump.clear"]);
    let cycle =
        format!("UPDATE alarm_sf_events SET follows_id = '{}' WHERE rowid = 1", event("pump.clear").id());
    node.db.execute_batch(&cycle).unwrap();

    node.drain().await;

    assert_eq!((node.historian.accepted().len(), node.depth()), (2, (0, 0)));
}

#[tokio::test]
async fn an_ack_that_cannot_be_written_changes_nothing_and_is_not_asked_for_again() {
    let node = Sink::new();
    node.give(&["a", "b"]);
    let fault =
        "CREATE TRIGGER fault BEFORE INSERT ON alarm_sf_delivered BEGIN SELECT raise(FAIL, 'no room'); END";
    node.db.execute_batch(fault).unwrap();

    node.sink.drain_once().await.unwrap_err();
    node.sink.drain_once().await.unwrap_err();
    assert_eq!(node.depth(), (2, 0));
    node.db.execute_batch("DROP TRIGGER fault").unwrap();
    node.drain().await;

    assert_eq!((node.historian.calls().len(), node.depth()), (1, (0, 0)));
}

#[tokio::test]
async fn the_drain_resumes_with_its_disk_however_often_it_has_failed() {
    let node = Sink::paired();
    node.give(&["a"]);
    let fault =
        "CREATE TRIGGER fault BEFORE INSERT ON alarm_sf_delivered BEGIN SELECT raise(FAIL, 'no room'); END";
    node.db.execute_batch(fault).unwrap();
    tokio::spawn(node.sink.clone().run());
    eventually(|| node.concern("drain_failing"), Option::is_some).await;

    // Each change of role brings another try, and enough of them would reach the ladder's 60 s.
    for role in [Role::Unknown, Role::Primary].repeat(4) {
        node.latch.set_role(role);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    node.db.execute_batch("DROP TRIGGER fault").unwrap();

    within(Duration::from_secs(45), || node.status().pending, |pending| *pending == 0).await.unwrap();
}

#[tokio::test]
async fn the_gate_is_asked_before_each_batch() {
    let node = Sink::paired();
    node.give(&numbered("a", 150));
    node.turn().await;

    let closed = [Role::Secondary, Role::Detached].map(|role| (role, DrainState::NotPrimary));
    for (role, state) in closed.into_iter().chain([(Role::Unknown, DrainState::RoleUnknown)]) {
        node.latch.set_role(role);
        assert_eq!((node.turn().await, node.status().drain_state), (Drained::GateClosed, state));
    }
    assert_eq!((node.historian.accepted().len(), node.sink.status().unwrap().1), (100, vec![]));
}

#[tokio::test]
async fn an_unreplicated_queue_drains_whatever_the_role() {
    let node = Sink::new();
    for role in [Role::Primary, Role::Secondary, Role::Detached, Role::Unknown] {
        node.latch.set_role(Role::Primary);
        node.give(&[role.to_string()]);
        node.latch.set_role(role);
        node.drain().await;
    }
    assert_eq!(node.historian.accepted(), ["primary", "secondary", "detached", "unknown"]);
}

#[tokio::test]
async fn an_outage_shows_in_status_until_it_ends() {
    let node = Sink::new();
    node.historian.go_down();
    node.give(&["a"]);
    node.turn().await;
    let began = node.status().last_drain;
    node.pass_seconds(1);
    node.turn().await;

    let status = node.status();
    assert_eq!(
        (status.drain_state, status.backoff_seconds, status.failing_since),
        (DrainState::BackingOff, 2, began)
    );
    assert_eq!((status.last_error.as_deref(), status.last_success), (Some("connection refused"), None));
    assert_eq!(node.concern("historian_failing"), Some(Severity::Degraded));

    node.historian.accept_all();
    node.drain().await;
    assert_eq!((node.status().backoff_seconds, node.concern("historian_failing")), (0, None));
}

#[tokio::test]
async fn new_alarms_go_at_once_and_an_idle_sink_writes_nothing() {
    let node = Sink::with(SinkOptions { drain_interval: PATIENCE * 2, ..SinkOptions::default() });
    tokio::spawn(node.sink.clone().run());
    for (count, label) in numbered("a", 3).into_iter().enumerate() {
        node.give(&[label]);
        node.historian.wait_for(count + 1).await;
        eventually(|| node.status().pending, |pending| *pending == 0).await;
    }
    node.turn().await;
    let before = *node.db.changes().borrow();

    node.turns(3).await;
    node.sink.expire().unwrap();

    assert_eq!(node.db.changes().borrow().writes, before.writes);
}

#[tokio::test]
async fn a_running_drain_keeps_to_the_ladder_and_to_its_rate() {
    let node = Sink::with(SinkOptions { max_events_per_second: Some(10), ..SinkOptions::default() });
    let mut failures = [Err(Failure::Outage("down".into()))].into_iter();
    node.historian.answer(move |labels| failures.next().unwrap_or(Ok(vec![Outcome::Ack; labels.len()])));
    node.give(&numbered("a", 11));
    let began = Instant::now();

    tokio::spawn(node.sink.clone().run());
    node.historian.wait_for(11).await;

    assert!(began.elapsed() >= Duration::from_secs(2), "a second of backoff, and one for ten events");
    assert_eq!(node.historian.calls().iter().map(Vec::len).collect::<Vec<_>>(), [10, 10, 1]);
}

#[tokio::test]
async fn only_one_batch_is_in_flight_and_shutdown_does_not_wait_for_a_hung_one() {
    let node = in_batches_of(1);
    node.historian.hold_replies(true);
    node.give(&["a", "b"]);
    let running = tokio::spawn(node.sink.clone().run());
    node.historian.wait_for(1).await;

    tokio::time::timeout(Duration::from_millis(200), node.turn()).await.unwrap_err();
    node.sink.shutdown().await;
    tokio::time::timeout(PATIENCE, running).await.unwrap().unwrap();

    assert_eq!((node.historian.calls().len(), node.column("SELECT id FROM alarm_sf_events").len()), (1, 2));
}

#[tokio::test]
async fn a_batch_counts_as_in_flight_while_its_answer_cannot_be_written_but_not_for_ever() {
    let node = Sink::paired();
    node.give(&["a"]);
    let fail = "CREATE TRIGGER fail BEFORE INSERT ON alarm_sf_delivered BEGIN SELECT RAISE(ABORT, 'no'); END";
    node.db.execute_batch(fail).unwrap();

    node.sink.drain_once().await.unwrap_err();
    assert!(node.latch.position().sending());

    tokio::spawn(node.sink.clone().run());
    eventually(|| node.latch.position().sending(), |sending| !sending).await;
}

#[tokio::test]
async fn a_clock_that_was_far_ahead_does_not_hide_the_age_of_the_queue() {
    const DECADE: i64 = 3650 * 86_400;
    let node = Sink::new();
    node.historian.answer_for("", Outcome::Permanent("no".into()));
    node.pass_seconds(DECADE);
    node.give(&["ahead"]);
    node.pass_seconds(-DECADE);
    node.status();
    node.pass_seconds(60);
    assert_eq!(node.status().oldest_age_seconds, Some(60));

    node.drain().await;
    node.give(&["later"]);
    node.pass_seconds(30);
    assert_eq!(node.status().oldest_age_seconds, Some(30));
}
