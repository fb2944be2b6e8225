//! Runs the election against the real link and clock.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use super::election::{Ballot, Candidate, Election, Link};
use super::{Latch, Role};
use crate::sync::{PeerView, Replicator};

const TOPIC: &str = "gate";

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
        failover_after: Duration,
        latch: Latch,
        replicator: Replicator,
    ) -> (Self, watch::Receiver<View>) {
        let alone = !candidate.external && !latch.position().replicated();
        let mut election = Election::new(candidate, failover_after);
        if alone {
            election.appoint(Role::Primary);
        }
        let started = Instant::now();
        let (view, watcher) =
            watch::channel(View { own: election.ballot().clone(), peer: None, since: started });
        let peer = replicator.peer();
        let driver =
            Self { election, failover_after, latch, replicator, peer, view, started, snapshot_expires: None };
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
        loop {
            let before = self.election.ballot().clone();
            self.latch.set_role(before.role);
            self.election.step(&link, self.latch.position().sending());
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
        takeover.into_iter().chain(self.snapshot_expires).min()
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
            self.view.send_replace(View { own, peer, since: now });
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
            (Role::Primary, Role::Secondary) => (&view.own.candidate, &peer.candidate),
            (Role::Secondary, Role::Primary) => (&peer.candidate, &view.own.candidate),
            _ => return Err("the roles are changing; try again in a moment"),
        };
        if primary.sink_enabled && !heir.sink_enabled {
            return Err("the Secondary's alarm sink is disabled, so nobody would deliver");
        }
        if self.peer.borrow().rounds_paused {
            return Err(
                "replication is paused, so the Secondary would repeat alarms; stop the Primary to force it",
            );
        }
        Ok(heir.clone())
    }
}
