//! The election, with the test owning time and delivery.

use std::collections::VecDeque;
use std::time::Duration;

use localdb_node::gate::Role::{self, Primary, Secondary, Unknown};
use localdb_node::gate::election::{Ballot, Candidate, Election, Fitness, Link};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const FAILOVER: Duration = Duration::from_secs(5);

struct Voter {
    election: Election,
    link: Link,
    inbox: VecDeque<Ballot>,
    sending: bool,
}

fn candidate(name: &str) -> Candidate {
    Candidate { name: name.into(), run: 1, sink_enabled: true, preferred: false, external: false }
}

impl Voter {
    fn new(candidate: Candidate) -> Self {
        let link = Link::Down { silent_for: Duration::ZERO };
        Self { election: Election::new(candidate, FAILOVER), link, inbox: VecDeque::new(), sending: false }
    }

    fn role(&self) -> Role {
        self.election.ballot().role
    }
}

struct Pair([Voter; 2]);

impl Pair {
    fn of(first: Candidate, second: Candidate) -> Self {
        Self([first, second].map(Voter::new))
    }

    fn elected() -> Self {
        let mut pair = Self::of(candidate("a"), candidate("b"));
        assert_eq!(pair.connect().settle(), [Primary, Secondary]);
        pair
    }

    fn roles(&self) -> [Role; 2] {
        self.0.each_ref().map(Voter::role)
    }

    fn step(&mut self, node: usize) {
        loop {
            let Voter { election, link, sending, .. } = &mut self.0[node];
            let before = election.ballot().clone();
            election.step(link, *sending);
            let ballot = election.ballot().clone();
            if ballot == before {
                return;
            }
            self.0[1 - node].inbox.push_back(ballot);
        }
    }

    fn connect(&mut self) -> &mut Self {
        for node in 0..2 {
            self.0[node].link = Link::Opening;
            self.0[1 - node].inbox = [self.0[node].election.ballot().clone()].into();
        }
        self.step(0);
        self.step(1);
        self
    }

    fn silence(&mut self, silent_for: Duration) -> [Role; 2] {
        for node in 0..2 {
            self.0[node].link = Link::Down { silent_for };
            self.step(node);
        }
        self.roles()
    }

    fn deliver(&mut self, node: usize, caught_up: bool) {
        if let Some(peer) = self.0[node].inbox.pop_front() {
            self.0[node].link = Link::Up { peer, caught_up };
        } else if let Link::Up { caught_up: known, .. } = &mut self.0[node].link {
            *known |= caught_up;
        }
        self.step(node);
    }

    fn exchange(&mut self, caught_up: bool) -> [Role; 2] {
        for _ in 0..200 {
            (0..2).for_each(|node| self.deliver(node, caught_up));
        }
        assert!(self.0.iter().all(|voter| voter.inbox.is_empty()), "the election does not end");
        self.roles()
    }

    fn settle(&mut self) -> [Role; 2] {
        self.exchange(true)
    }

    fn switch_over_at(&mut self, node: usize) -> &mut Self {
        self.0[node].election.switch_over();
        let ballot = self.0[node].election.ballot().clone();
        self.0[1 - node].inbox.push_back(ballot);
        self.step(node);
        self
    }
}

#[test]
fn with_no_incumbent_an_enabled_sink_decides_then_preference_then_the_name() {
    let preferred = |name| Candidate { preferred: true, ..candidate(name) };
    let disabled = Candidate { sink_enabled: false, ..preferred("a") };

    assert_eq!(Pair::of(candidate("b"), candidate("a")).connect().settle(), [Secondary, Primary]);
    assert_eq!(Pair::of(candidate("a"), preferred("b")).connect().settle(), [Secondary, Primary]);
    assert_eq!(Pair::of(disabled, candidate("b")).connect().settle(), [Secondary, Primary]);
    assert_eq!(
        Pair::of(candidate("a"), Candidate { run: 2, ..candidate("a") }).connect().settle(),
        [Secondary, Primary]
    );
}

#[test]
fn the_incumbent_stays_against_a_preferred_node_but_not_against_the_only_enabled_sink() {
    for (sink_enabled, roles) in [(true, [Secondary, Primary]), (false, [Primary, Secondary])] {
        let mut pair = Pair::of(candidate("a"), Candidate { sink_enabled, ..candidate("b") });
        pair.silence(FAILOVER);
        pair.0[0] = Voter::new(Candidate { preferred: true, run: 2, ..candidate("a") });

        assert_eq!(pair.connect().settle(), roles);
    }
}

#[test]
fn a_node_that_starts_alone_waits_out_the_silence_before_it_takes_over() {
    let mut pair = Pair::of(candidate("a"), candidate("b"));

    assert_eq!(pair.silence(FAILOVER - Duration::from_millis(1)), [Unknown, Unknown]);
    assert_eq!(pair.silence(FAILOVER), [Primary, Primary]);
}

#[test]
fn a_short_cut_changes_nothing_and_after_a_partition_one_primary_remains() {
    let mut pair = Pair::elected();

    assert_eq!(pair.silence(FAILOVER / 2), [Primary, Secondary]);
    assert_eq!(pair.connect().settle(), [Primary, Secondary]);
    assert_eq!(pair.silence(FAILOVER), [Primary, Primary]);
    assert_eq!(pair.connect().roles(), [Unknown, Unknown]);
    assert_eq!(pair.settle(), [Primary, Secondary]);
}

#[test]
fn the_heir_waits_for_the_batch_in_flight_and_then_until_it_has_caught_up() {
    for asked in 0..2 {
        let mut pair = Pair::elected();
        pair.0[0].sending = true;

        assert_eq!(pair.switch_over_at(asked).settle(), [Secondary, Secondary]);
        pair.0[0].sending = false;
        assert_eq!(pair.exchange(false), [Secondary, Secondary]);
        assert_eq!(pair.settle(), [Secondary, Primary]);
        assert_eq!(pair.switch_over_at(asked).settle(), [Primary, Secondary]);
    }
}

#[test]
fn if_the_heir_dies_during_a_switchover_the_old_primary_comes_back() {
    let mut pair = Pair::elected();
    pair.switch_over_at(0);

    assert_eq!(pair.silence(FAILOVER)[0], Primary);
}

#[test]
fn a_node_in_auto_mode_takes_whatever_role_an_external_peer_leaves() {
    for (appointed, other) in [(Primary, Secondary), (Secondary, Primary), (Unknown, Primary)] {
        let mut pair = Pair::of(candidate("a"), Candidate { external: true, ..candidate("b") });
        pair.0[1].election.appoint(appointed);

        assert_eq!(pair.connect().settle(), [other, appointed]);
    }
}

#[test]
fn a_fitter_node_takes_the_role_and_keeps_it_when_the_other_recovers() {
    for fitness in [Fitness::Damaged, Fitness::Failing] {
        let mut pair = Pair::elected();

        pair.0[0].election.set_fitness(fitness);
        assert_eq!(pair.connect().settle(), [Secondary, Primary]);
        pair.0[0].election.set_fitness(Fitness::Sound);
        assert_eq!(pair.connect().settle(), [Secondary, Primary]);
    }
}

#[test]
fn a_reverted_node_that_returns_with_its_old_claim_gives_way() {
    let mut pair = Pair::elected();
    pair.silence(FAILOVER);

    pair.0[0].election.set_fitness(Fitness::Damaged);

    assert_eq!(pair.connect().settle(), [Secondary, Primary]);
}

#[test]
fn a_wait_that_was_given_up_does_not_begin_again_until_the_link_has_worked() {
    let mut pair = Pair::elected();
    assert_eq!(pair.connect().exchange(false), [Unknown, Secondary]);

    pair.0.iter_mut().for_each(|voter| voter.election.stop_waiting());

    assert_eq!(pair.silence(Duration::ZERO), [Primary, Secondary]);
    assert_eq!(pair.connect().exchange(false), [Primary, Secondary]);
    pair.settle();
    assert_eq!(pair.connect().roles(), [Unknown, Secondary]);
}

#[test]
fn however_late_the_ballots_come_two_nodes_never_send_at_once_and_one_ends_up_primary() {
    for seed in 0..2000 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut draw = |name| Candidate {
            preferred: random.random(),
            sink_enabled: random.random_ratio(4, 5),
            ..candidate(name)
        };
        let mut pair = Pair::of(draw("a"), draw("b"));
        pair.silence(FAILOVER * random.random_range(0..2));
        pair.connect();

        for run in 2..120 {
            let node = random.random_range(0..2);
            match random.random_range(0..20) {
                0 | 1 => _ = pair.switch_over_at(node),
                2 => {
                    pair.silence(Duration::ZERO);
                    pair.connect();
                }
                3 => {
                    pair.0[node] =
                        Voter::new(Candidate { run, ..pair.0[node].election.ballot().candidate.clone() });
                    pair.silence(Duration::ZERO);
                    pair.connect();
                }
                4..=8 => {
                    pair.0[node].sending = pair.0[node].role() == Primary && random.random();
                    pair.step(node);
                }
                _ => pair.deliver(node, random.random()),
            }
            assert!(!pair.0.iter().all(|voter| voter.sending || voter.role() == Primary), "seed {seed}");
        }

        pair.0.iter_mut().for_each(|voter| voter.sending = false);
        assert_eq!(pair.settle().iter().filter(|role| **role == Primary).count(), 1, "seed {seed}");
    }
}
