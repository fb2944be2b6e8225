//! The judge, on a sound history that each test spoils in one way.

use jiff::Timestamp;
use localdb_rig::{A1, A2, Delivery, Service};

use super::history::*;
use super::judge::*;
use super::repeats::{ARE_FEW, ARE_RECENT, HAVE_A_CAUSE};
use super::schedule::Fault;
use super::*;
use crate::evidence::examples::{arrivals, copies, payloads, published};
use crate::evidence::replica::IDENTICAL;
use crate::verdict::{broken, is_inconclusive};

/// A node is killed at second 10, and the pair is at rest again at second 20.
fn sound() -> History {
    let alarms = Vec::from_iter(0..FEWEST_ALARMS as u64);
    let publication = |generation| Publication {
        sha256: published(generation).sha256,
        generation: Some(generation),
        outcome: Outcome::Done,
    };
    let mut history = History {
        settings: SUITE_RUN,
        windows: vec![Window { opened: second(10), closed: second(20), faults: vec![Fault::Kill(A1)] }],
        losses: Vec::new(),
        sends: Vec::new(),
        publications: vec![publication(1), publication(2)],
        sightings: Vec::new(),
        deliveries: arrivals(A1, &alarms),
        stuck: None,
        central_stopped: Some(second(90)),
        copies: copies(&[1, 2]),
    };
    history.send(&alarms, Outcome::Done).sight(A1, 1, "first", 2, 2).sight(A2, 1, "first", 2, 2);
    history
}

fn second(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn judge_after(change: impl FnOnce(&mut History) -> &mut History) -> Judgement {
    let mut history = sound();
    change(&mut history);
    // The last start, which brings back whatever each node ran before it.
    for node in [A1, A2] {
        let last = history.sightings.iter().rfind(|sighting| sighting.node == node).unwrap();
        let deployed = Deployed { epoch: "last".into(), ..last.deployed.clone() };
        history.sightings.push(Sighting { at: second(91), node, deployed });
    }
    judge(&history)
}

impl History {
    fn send(&mut self, alarms: &[u64], outcome: Outcome) -> &mut Self {
        self.sends.push(Send {
            began: second(0),
            ended: second(0),
            node: A1,
            payloads: payloads(alarms),
            outcome,
        });
        self
    }

    fn deliver(&mut self, alarm: u64, at: i64) -> &mut Self {
        self.deliveries.push(Delivery { at: second(at), ..arrivals(A2, &[alarm]).remove(0) });
        self
    }

    fn sight(&mut self, node: Service, at: i64, epoch: &str, running: i64, cached: i64) -> &mut Self {
        let deployed = Deployed {
            epoch: epoch.into(),
            generation: Some(running),
            sha256: Some(published(running).sha256),
            highest_cached: Some(cached),
        };
        self.sightings.push(Sighting { at: second(at), node, deployed });
        self
    }

    fn replace_file(&mut self, node: Service, at: i64, only_copies: &[u64], cached: i64) -> &mut Self {
        let only_copies = payloads(only_copies).into_iter().collect();
        self.losses.push(FileLoss {
            at: second(at),
            node,
            only_copies,
            brought_back: [].into(),
            cached_after: Some(cached),
        });
        self
    }

    /// Site-a-1 runs generation 1 at second 15, and has caught up a second later.
    fn go_back(&mut self, epoch: &str) -> &mut Self {
        self.sight(A1, 15, epoch, 1, 1).sight(A1, 16, epoch, 2, 2)
    }

    /// A second window, from second 30 to second 40.
    fn then(&mut self, fault: Fault) -> &mut Self {
        self.windows.push(Window { opened: second(30), closed: second(40), faults: vec![fault] });
        self
    }

    fn edit(&mut self, change: impl FnOnce(&mut Self)) -> &mut Self {
        change(self);
        self
    }
}

fn maybe() -> Outcome {
    Outcome::Maybe("timed out".into())
}

fn refused() -> Outcome {
    Outcome::Refused("507".into())
}

#[test]
fn only_the_alarms_that_the_rig_destroyed_may_be_missing_and_they_are_counted() {
    assert_eq!(broken(judge_after(|it| it.send(&[500], Outcome::Done))), NONE_LOST);
    let two_missing =
        |destroyed| judge_after(|it| it.send(&[500, 501], Outcome::Done).replace_file(A1, 12, destroyed, 2));
    assert_eq!(broken(two_missing(&[500])), NONE_LOST);
    assert!(two_missing(&[500, 501, 7]).unwrap().contains("2 destroyed by the rig"));
}

#[test]
fn an_unanswered_request_arrives_whole_or_not_at_all() {
    assert!(judge_after(|it| it.send(&[500, 501], maybe())).is_ok());
    assert!(judge_after(|it| it.send(&[500, 501], maybe()).deliver(500, 5).deliver(501, 5)).is_ok());
    assert_eq!(broken(judge_after(|it| it.send(&[500, 501], maybe()).deliver(500, 5))), NONE_LOST);
}

#[test]
fn a_refused_alarm_may_arrive_only_if_the_other_node_took_it() {
    assert_eq!(broken(judge_after(|it| it.deliver(500, 5))), NONE_INVENTED);
    assert_eq!(broken(judge_after(|it| it.send(&[500], refused()).deliver(500, 5))), NONE_INVENTED);
    assert!(judge_after(|it| it.send(&[500], refused()).send(&[500], Outcome::Done).deliver(500, 5)).is_ok());
}

#[test]
fn a_duplicate_needs_an_open_window_of_a_fault_that_can_cause_one() {
    assert!(judge_after(|it| it.deliver(7, 15)).unwrap().contains("1 repeated"));
    for at in [9, 21] {
        assert_eq!(broken(judge_after(|it| it.deliver(7, at))), HAVE_A_CAUSE);
    }
    let harmless = |it: &mut History| it.windows[0].faults = vec![Fault::StopCentral];
    assert_eq!(broken(judge_after(|it| it.edit(harmless).deliver(7, 15))), HAVE_A_CAUSE);
}

#[test]
fn an_alarm_from_before_the_last_rest_comes_again_only_out_of_a_restored_file() {
    let repeat = |before| {
        judge_after(|it| {
            it.then(Fault::Kill(A2)).send(&[500], Outcome::Done).deliver(500, before).deliver(500, 35)
        })
    };
    assert!(repeat(25).is_ok());
    assert_eq!(broken(repeat(15)), ARE_RECENT);

    let restored = |at, alarm| {
        let bring_back = |it: &mut History| it.losses[0].brought_back.extend(payloads(&[alarm]));
        judge_after(|it| {
            it.then(Fault::Kill(A2)).replace_file(A2, at, &[], 2).edit(bring_back).deliver(7, 35)
        })
    };
    assert!(restored(32, 7).is_ok());
    assert_eq!([broken(restored(32, 8)), broken(restored(12, 7))], [ARE_RECENT; 2]);
}

#[test]
fn an_acknowledged_alarm_is_repeated_once_a_fault_or_while_answers_get_lost() {
    let repeated = |times, fault, acknowledged| {
        judge_after(|it| {
            it.windows[0].faults = vec![fault];
            for _ in 0..times {
                it.deliver(7, 15).deliveries.last_mut().unwrap().acknowledged = acknowledged;
            }
            it
        })
    };
    assert!(repeated(2, Fault::Kill(A1), true).is_ok());
    assert_eq!(broken(repeated(3, Fault::Kill(A1), true)), ARE_FEW);
    assert!(repeated(8, Fault::BreakIo(A2), true).is_ok());
    assert_eq!(broken(repeated(50, Fault::BreakIo(A2), true)), ARE_FEW);
    assert!(repeated(8, Fault::Historian(Behaviour::AcceptThenHangUp), false).is_ok());
}

#[test]
fn the_controls_clause_needs_both_a_loss_and_a_duplicate() {
    assert_eq!(broken(judge_after(|it| it.send(&[500], Outcome::Done).deliver(7, 5))), NONE_LOST_OR_REPEATED);
}

#[test]
fn a_run_must_end_with_a_boot_from_the_cache() {
    assert!(is_inconclusive(judge(&sound())));
    assert_eq!(broken(judge(sound().sight(A1, 91, "last", 1, 1))), NO_ROLLBACK);
}

#[test]
fn a_node_goes_back_only_with_its_own_file_and_only_as_far() {
    assert_eq!(broken(judge_after(|it| it.go_back("second"))), NO_ROLLBACK);
    assert!(judge_after(|it| it.replace_file(A1, 12, &[], 1).go_back("second")).is_ok());
    for (node, at, cached) in [(A2, 12, 1), (A1, 17, 1), (A1, 12, 2)] {
        assert_eq!(
            broken(judge_after(|it| it.replace_file(node, at, &[], cached).go_back("second"))),
            NO_ROLLBACK
        );
    }
}

#[test]
fn a_generation_that_never_reached_the_file_may_be_lost_at_a_start_and_not_otherwise() {
    let never_cached = |it: &mut History| it.sightings[0].deployed.highest_cached = Some(1);
    assert!(judge_after(|it| it.edit(never_cached).go_back("second")).is_ok());
    assert_eq!(broken(judge_after(|it| it.edit(never_cached).go_back("first"))), NO_ROLLBACK);
}

#[test]
fn booting_nothing_from_a_good_file_is_going_back() {
    let stale = |it: &mut History| it.sightings[2].deployed.generation = None;
    assert_eq!(broken(judge_after(|it| it.go_back("second").edit(stale))), NO_ROLLBACK);
}

#[test]
fn a_wrong_artifact_or_a_missed_deployment_fails() {
    let swapped = |it: &mut History| it.sightings[1].deployed.sha256 = Some(published(1).sha256);
    assert_eq!(broken(judge_after(|it| it.edit(swapped))), RUNS_WHAT_WAS_PUBLISHED);
    let behind = judge_after(|it| it.edit(|it| it.sightings.truncate(1)).sight(A2, 1, "first", 1, 1));
    assert_eq!(broken(behind), RUNS_WHAT_WAS_PUBLISHED);
}

#[test]
fn a_pair_that_is_stuck_or_unequal_fails() {
    assert_eq!(broken(judge_after(|it| it.edit(|it| it.stuck = Some("no Primary".into())))), RECOVERS);
    assert_eq!(broken(judge_after(|it| it.edit(|it| it.copies.0[1].versions.clear()))), IDENTICAL);
}

#[test]
fn too_little_traffic_no_fault_or_no_calm_is_inconclusive() {
    let spoilers: [fn(&mut History); 4] = [
        |it| drop((it.sends[0].payloads.pop(), it.deliveries.pop())),
        |it| drop(it.publications.remove(0)),
        |it| it.windows.clear(),
        |it| it.windows[0].opened = second(0),
    ];
    for spoil in spoilers {
        assert!(is_inconclusive(judge_after(|it| it.edit(spoil))));
    }
}

#[test]
fn the_result_counts_an_alarm_given_to_both_nodes_as_accepted_once() {
    let result = judge_after(|history| {
        history.send(&[0, 1], Outcome::Done).send(&[500], Outcome::Maybe("no answer".into())).deliver(500, 15)
    });
    assert_eq!(
        result.unwrap(),
        "seed 1, 1 faults. Alarms: 100 accepted, 101 arrived, 0 destroyed by the rig, 0 repeated under a fault. \
         Requests: 0 refused, 1 unanswered. 2 deployments, equal copies"
    );
}
