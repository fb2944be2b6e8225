//! Runs the election against the real link and clock.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use super::election::{Ballot, Candidate, Election, Fitness, Link};
use super::{GateOptions, Latch, Role};
use crate::sync::{PeerView, Replicator};

const TOPIC: &str = "gate";
/// How often in each `failover_after` to look at what wakes nobody: fitness, and the progress of a round.
const LOOKS: u32 = 5;
/// How many times `failover_after` a wait for the peer may get nowhere.
const PATIENCE: u32 = 2;

pub(super) enum Request {
    Appoint {
        role: Role,
        until: Instant,
        done: oneshot::Sender<()>,
    },
    /// Answered with the node that will be Primary, or with why not.
    SwitchOver(oneshot::Sender<Result<Candidate, &'static str>>),
}

/// Both ballots, as last known.
pub(super) struct View {
    pub own: Ballot,
    pub peer: Option<Ballot>,
    /// When the number of Primaries last changed.
    pub since: Instant,
}

impl View {
    pub fn primaries(&self) -> Vec<&Candidate> {
        let ballots = std::iter::once(&self.own).chain(&self.peer);
        ballots.filter(|ballot| ballot.role == Role::Primary).map(|ballot| &ballot.candidate).collect()
    }
}

pub(super) struct Driver {
    election: Election,
    failover_after: Duration,
    longest_batch: Duration,
    fitness: Box<dyn Fn() -> Fitness + Send>,
    applies_failing_since: Option<Instant>,
    /// When the present wait last got anywhere, and the bytes of rounds received until then.
    wait: Option<(Instant, u64)>,
    latch: Latch,
    replicator: Replicator,
    peer: watch::Receiver<PeerView>,
    view: watch::Sender<View>,
    started: Instant,
    snapshot_expires: Option<Instant>,
}

impl Driver {
    pub fn new(
        candidate: Candidate,
        options: &GateOptions,
        fitness: Box<dyn Fn() -> Fitness + Send>,
        latch: Latch,
        replicator: Replicator,
    ) -> (Self, watch::Receiver<View>) {
        let GateOptions { failover_after, longest_batch, .. } = *options;
        let alone = !candidate.external && !latch.position().replicated();
        let mut election = Election::new(candidate, failover_after);
        if alone {
            election.appoint(Role::Primary);
        }
        let started = Instant::now();
        let (view, watcher) =
            watch::channel(View { own: election.ballot().clone(), peer: None, since: started });
        let peer = replicator.peer();
        let driver = Self {
            election,
            failover_after,
            longest_batch,
            fitness,
            applies_failing_since: None,
            wait: None,
            latch,
            replicator,
            peer,
            view,
            started,
            snapshot_expires: None,
        };
        driver.latch.set_role(driver.election.ballot().role);
        driver.announce();
        (driver, watcher)
    }

    pub async fn run(mut self, mut requests: mpsc::Receiver<Request>) {
        let mut position = self.latch.watch();
        loop {
            let deadline = self.settle();
            tokio::select! {
                Some(request) = requests.recv() => self.serve(request),
                Ok(()) = self.peer.changed() => {}
                Ok(()) = position.changed() => {}
                () = sleep_until(deadline.unwrap_or(self.started)), if deadline.is_some() => {}
            }
        }
    }

    /// Steps until nothing moves, publishes the result, and returns when time alone will next matter.
    fn settle(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if self.snapshot_expires.take_if(|expires| *expires <= now).is_some() {
            self.election.appoint(Role::Unknown);
        }
        let link = self.link(now);
        // After the link: damage also counts as caught up, and must not open the gate that it should close.
        self.assess_fitness(now);
        loop {
            let before = self.election.ballot().clone();
            self.latch.set_role(before.role);
            self.election.step(&link, self.latch.position().sending());
            self.limit_wait(&link, now);
            if *self.election.ballot() == before {
                break;
            }
        }
        let (peer, takeover) = match link {
            Link::Up { peer, .. } => (Some(peer), None),
            Link::Opening => (None, None),
            Link::Down { silent_for } => {
                (None, self.failover_after.checked_sub(silent_for).and_then(|left| now.checked_add(left)))
            }
        };
        self.publish(peer, now);
        let look =
            now.checked_add(self.failover_after / LOOKS).filter(|_| self.latch.position().replicated());
        [takeover, self.snapshot_expires, look].into_iter().flatten().min()
    }

    fn assess_fitness(&mut self, now: Instant) {
        let is_failing = self.replicator.reception().is_failing;
        self.applies_failing_since = is_failing.then(|| self.applies_failing_since.unwrap_or(now));
        let fitness = match self.applies_failing_since {
            Some(since) if now - since >= self.failover_after => Fitness::Failing,
            _ => (self.fitness)(),
        };
        if fitness != self.election.ballot().fitness {
            tracing::warn!(?fitness, "this node's fitness for the Primary role has changed");
            self.election.set_fitness(fitness);
        }
    }

    /// Times the wait across connections, since a link that carries too little is never silent for long.
    fn limit_wait(&mut self, link: &Link, now: Instant) {
        if !self.election.is_waiting() {
            self.wait = None;
            return;
        }
        let reception = self.replicator.reception();
        self.wait.take_if(|(_, bytes)| *bytes != reception.bytes || reception.is_applying_full_round);
        let (since, _) = *self.wait.get_or_insert((now, reception.bytes));
        let batch = match link {
            Link::Up { peer, .. } if peer.yielded_to.is_none() => self.longest_batch,
            _ => Duration::ZERO,
        };
        if now - since >= self.failover_after.saturating_mul(PATIENCE).saturating_add(batch) {
            tracing::warn!(
                "the peer connects, but its answer or its writes do not arrive; alarms may be sent twice"
            );
            self.election.stop_waiting();
        }
    }

    fn link(&mut self, now: Instant) -> Link {
        let peer = self.peer.borrow_and_update();
        if !peer.connected {
            return Link::Down {
                silent_for: now.saturating_duration_since(peer.last_heard.unwrap_or(self.started)),
            };
        }
        let Some(announcement) = peer.announcements.get(TOPIC) else { return Link::Opening };
        match serde_json::from_slice(&announcement.payload) {
            Ok(ballot) => Link::Up { peer: ballot, caught_up: announcement.caught_up || peer.rounds_paused },
            // A peer that cannot be understood cannot be agreed with. Sending twice beats never sending.
            Err(_) => Link::Down { silent_for: Duration::MAX },
        }
    }

    fn publish(&self, peer: Option<Ballot>, now: Instant) {
        let own = self.election.ballot().clone();
        let (role_before, own_changed, peer_changed) = {
            let view = self.view.borrow();
            (view.own.role, view.own != own, view.peer != peer)
        };
        if own_changed {
            self.announce();
        }
        if own.role != role_before {
            tracing::info!("this node is now {}", own.role);
        }
        if own_changed || peer_changed {
            self.view.send_modify(|view| {
                let primaries = view.primaries().len();
                (view.own, view.peer) = (own, peer);
                if view.primaries().len() != primaries {
                    view.since = now;
                }
            });
        }
    }

    fn announce(&self) {
        let ballot = serde_json::to_vec(self.election.ballot()).expect("a ballot is plain data");
        self.replicator.announce(TOPIC, ballot.into());
    }

    fn serve(&mut self, request: Request) {
        match request {
            Request::Appoint { role, until, done } => {
                self.election.appoint(role);
                self.snapshot_expires = Some(until);
                self.settle();
                done.send(()).ok();
            }
            Request::SwitchOver(done) => {
                let heir = self.heir();
                if heir.is_ok() {
                    self.election.switch_over();
                }
                done.send(heir).ok();
            }
        }
    }

    fn heir(&self) -> Result<Candidate, &'static str> {
        const SUPERVISED: &str = "roles are external; move the role with the supervisor";
        let view = self.view.borrow();
        let peer = match &view.peer {
            _ if view.own.candidate.external => return Err(SUPERVISED),
            Some(peer) if peer.candidate.external => return Err(SUPERVISED),
            Some(peer) => peer,
            None => return Err("no peer is connected"),
        };
        let (primary, heir) = match (view.own.role, peer.role) {
            (Role::Primary, Role::Secondary) => (&view.own, peer),
            (Role::Secondary, Role::Primary) => (peer, &view.own),
            _ => return Err("the roles are changing; try again in a moment"),
        };
        if primary.candidate.sink_enabled && !heir.candidate.sink_enabled {
            return Err("the Secondary's alarm sink is disabled, so nobody would deliver");
        }
        if heir.fitness < primary.fitness {
            return Err("the Secondary's database is damaged or failing; see its health");
        }
        if self.peer.borrow().rounds_paused && primary.fitness == Fitness::Sound {
            return Err(
                "replication is paused, so the Secondary would repeat alarms; stop the Primary to force it",
            );
        }
        Ok(heir.candidate.clone())
    }
}
