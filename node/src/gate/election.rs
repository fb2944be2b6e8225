//! Chooses the Primary of a pair. No sockets and no clock: it moves only by [`Election::step`].
//!
//! Each node keeps telling the other its [`Ballot`]. The node with the higher rank *claims* the
//! role, and gives each claim a new number. It opens its gate once the peer's ballot shows that the
//! peer has heard that very claim, makes none of its own and has no batch in flight, and once it
//! has applied everything that the peer wrote before saying so. Ballots may be late, but a peer that
//! changes its mind needs the same answer in return, so two connected nodes never both send.
//!
//! With two nodes there is no majority: after `failover_after` of silence a node cannot tell a dead
//! peer from a cut link, and takes over. Across a partition both send. A link can also connect
//! and carry too little for that agreement, so the wait for it has an end: [`Election::stop_waiting`].

use std::cmp::Reverse;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Role;

/// An operator's wish to move the role, which outranks the incumbent until it is met.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bid {
    StepDown,
    #[default]
    None,
    TakeOver,
}

/// How well a node could do the Primary's work. A historian's outage is no part of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fitness {
    /// It has lastingly failed to record deliveries, or to take in the peer's writes.
    Failing,
    /// Its file is corrupt or sync has stopped on it, so its queue may be out of date.
    Damaged,
    #[default]
    Sound,
}

/// What does not change while a node runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    pub name: String,
    /// Differs at every start, so that an answer to an earlier run's claim counts for nothing.
    pub run: u64,
    pub sink_enabled: bool,
    pub preferred: bool,
    /// A supervisor sets this node's role; its ballot only reports it.
    pub external: bool,
}

/// All that a node tells its peer. The latest one replaces the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ballot {
    pub candidate: Candidate,
    #[serde(default)]
    pub fitness: Fitness,
    pub bid: Bid,
    /// The number of the claim that this node is making.
    pub claim: Option<u64>,
    /// The run and claim of the peer that this node has given way to.
    pub yielded_to: Option<(u64, u64)>,
    pub role: Role,
}

impl Ballot {
    fn rank(&self) -> impl Ord {
        let Candidate { name, run, sink_enabled, preferred, .. } = &self.candidate;
        (*sink_enabled, self.fitness, self.bid, self.claim.is_some(), *preferred, Reverse(name), *run)
    }
}

/// The link as it is at one step.
#[derive(Clone, Debug)]
pub enum Link {
    Down {
        silent_for: Duration,
    },
    /// Connected, and the peer's first ballot is still on its way.
    Opening,
    Up {
        peer: Ballot,
        /// This node holds what the peer had written when it cast that ballot, or cannot get it
        /// because rounds are paused.
        caught_up: bool,
    },
}

/// Where a node stands with the agreement that it needs before it sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Agreement {
    /// It has it, or needs none.
    Settled,
    Awaited,
    /// It sends without, and a new connection does not begin the wait again.
    Overdue,
}

#[derive(Clone, Debug)]
pub struct Election {
    ballot: Ballot,
    agreement: Agreement,
    claims_made: u64,
    failover_after: Duration,
}

impl Election {
    pub fn new(candidate: Candidate, failover_after: Duration) -> Self {
        let ballot = Ballot {
            candidate,
            fitness: Fitness::Sound,
            bid: Bid::None,
            claim: None,
            yielded_to: None,
            role: Role::Unknown,
        };
        Self { ballot, agreement: Agreement::Awaited, claims_made: 0, failover_after }
    }

    /// This node's role, and what to tell the peer.
    pub fn ballot(&self) -> &Ballot {
        &self.ballot
    }

    pub fn set_fitness(&mut self, fitness: Fitness) {
        self.ballot.fitness = fitness;
    }

    /// Whether this node would send but for the peer's answer or its writes.
    pub fn is_waiting(&self) -> bool {
        self.agreement == Agreement::Awaited && !self.ballot.candidate.external
    }

    /// Ends a wait that is getting nowhere. Sending twice beats never sending.
    pub fn stop_waiting(&mut self) {
        if self.is_waiting() {
            self.appoint(Role::Primary);
            self.agreement = Agreement::Overdue;
        }
    }

    /// Asks for the role to move to the other node, from either side.
    pub fn switch_over(&mut self) {
        self.ballot.bid = if self.ballot.claim.is_some() { Bid::StepDown } else { Bid::TakeOver };
    }

    /// Takes a supervisor's word for the role, in external mode.
    pub fn appoint(&mut self, role: Role) {
        self.claim(role == Role::Primary);
        (self.ballot.role, self.agreement) = (role, Agreement::Settled);
    }

    /// Moves on from what is known now. `sending` says that a batch is in flight, as observed after
    /// the role from the step before took effect. Call it until the ballot stops changing.
    pub fn step(&mut self, link: &Link, sending: bool) {
        let silent = self.ballot.claim.is_none() && !sending;
        if !self.ballot.candidate.external {
            match link {
                Link::Down { silent_for } => self.stand_alone(*silent_for),
                Link::Opening
                    if self.ballot.role == Role::Primary && self.agreement == Agreement::Settled =>
                {
                    (self.ballot.role, self.agreement) = (Role::Unknown, Agreement::Awaited);
                }
                Link::Opening => {}
                Link::Up { peer, caught_up } => self.contest(peer, *caught_up),
            }
        }
        self.ballot.yielded_to = match link {
            Link::Up { peer, .. } if silent && self.ballot.claim.is_none() => {
                peer.claim.map(|claim| (peer.candidate.run, claim))
            }
            _ => None,
        };
    }

    fn stand_alone(&mut self, silent_for: Duration) {
        self.ballot.bid = Bid::None;
        if silent_for >= self.failover_after {
            self.appoint(Role::Primary);
        }
    }

    fn contest(&mut self, peer: &Ballot, caught_up: bool) {
        let wins =
            if peer.candidate.external { peer.claim.is_none() } else { self.ballot.rank() > peer.rank() };
        self.claim(wins);

        let run = self.ballot.candidate.run;
        let granted = self.ballot.claim.is_some_and(|claim| peer.yielded_to == Some((run, claim)));
        self.agreement = match self.agreement {
            _ if !wins || (granted && caught_up) => Agreement::Settled,
            Agreement::Overdue => Agreement::Overdue,
            Agreement::Settled | Agreement::Awaited => Agreement::Awaited,
        };
        self.ballot.role = match self.ballot.role {
            _ if wins && self.agreement != Agreement::Awaited => Role::Primary,
            Role::Primary | Role::Unknown if wins => Role::Unknown,
            _ => Role::Secondary,
        };

        let bid_is_met = match self.ballot.bid {
            Bid::StepDown => !wins && peer.claim.is_some(),
            Bid::TakeOver => granted,
            Bid::None => false,
        };
        if bid_is_met {
            self.ballot.bid = Bid::None;
        }
    }

    fn claim(&mut self, wanted: bool) {
        if !wanted {
            self.ballot.claim = None;
        } else if self.ballot.claim.is_none() {
            self.claims_made += 1;
            self.ballot.claim = Some(self.claims_made);
        }
    }
}
