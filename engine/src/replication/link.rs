//! A link: this epoch and one epoch of the peer. It outlives connections, and ends when either node reopens.

use super::round::Round;
use super::{apply, serve};
use crate::database::LocalDb;
use crate::error::{Error, Result};
use crate::stamp::{Epoch, Stamp, Vector};
use crate::state::{Damage, State};
use crate::storage::oplog;

/// This node's end of the protocol. Each direction goes: [`request`](Self::request) on the receiver,
/// [`hear`](Self::hear) and [`serve`](Self::serve) on the sender, [`apply`](Self::apply) on the receiver.
///
/// ```
/// # mod localdb_node { pub use localdb_engine as engine; }
/// use localdb_node::engine::{Error, Extent, LocalDb, Options};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let open = |name: &str| -> Result<LocalDb, Error> {
///     let db = LocalDb::open(folder.path().join(name), Options { paired: true, ..Options::default() })?;
///     db.execute_batch("CREATE TABLE tags (name TEXT NOT NULL PRIMARY KEY)")?;
///     db.register("tags")?;
///     Ok(db)
/// };
/// let (a, b) = (open("a.db")?, open("b.db")?);
/// a.execute_batch("INSERT INTO tags VALUES ('kiln.temp')")?;
///
/// let (sender, receiver) = (a.link(b.epoch()), b.link(a.epoch()));
/// sender.hear(&receiver.request())?;
/// receiver.apply(&sender.serve(Extent::Needed)?)?;
/// assert_eq!(a.seen(), b.seen());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Link {
    pub(super) db: LocalDb,
    pub(super) peer: Epoch,
}

/// What a receiver tells the sender.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub seen: Vector,
    /// The sender's own `seen` entry in the last round that the receiver applied.
    pub witness: Option<Stamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// A delta if the oplog reaches back far enough, and otherwise every record.
    Needed,
    /// Every record.
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Applied {
        rows_changed: u64,
    },
    /// The round was made for another link or another schema. Ask again.
    Outdated,
    /// The delta builds on writes that this file lacks. Ask for a full round.
    BaseMissing,
}

pub struct LinkState {
    peer: Epoch,
    /// The `seen` of every round applied on this link. A request that crossed one of them is older than it.
    heard: Vector,
    /// The last request, joined with `heard`.
    pub peer_vector: Vector,
    /// The oplog position up to which `peer_vector` covers.
    pub acknowledged: i64,
}

impl LocalDb {
    /// The link to that epoch of the peer. A link to any other epoch ends.
    pub fn link(&self, peer: Epoch) -> Link {
        let current = &mut self.shared.state.lock().link;
        if current.as_ref().is_none_or(|link| link.peer != peer) {
            let (heard, peer_vector) = Default::default();
            *current = Some(LinkState { peer, heard, peer_vector, acknowledged: 0 });
        }
        Link { db: self.clone(), peer }
    }

    /// What this node would ask of any peer.
    pub fn request(&self) -> Request {
        let state = self.shared.state.lock();
        Request { seen: state.seen.clone(), witness: state.witness }
    }
}

impl Link {
    pub fn peer(&self) -> Epoch {
        self.peer
    }

    pub fn request(&self) -> Request {
        self.db.request()
    }

    /// Hears the request that opens a connection. No round has crossed it, so it replaces all that was known
    /// of the peer, which may have been reverted meanwhile.
    pub fn greet(&self, request: &Request) -> Result<()> {
        self.state_in(&mut self.db.shared.state.lock())?.heard = Vector::default();
        self.hear(request)
    }

    /// Takes in what the peer has seen (rules 3 and 6).
    pub fn hear(&self, request: &Request) -> Result<()> {
        let db = &self.db.shared;
        {
            let mut state = db.state.lock();
            if request.witness.is_some_and(|it| it.epoch == db.epoch && !state.served.confirm(it.hlc)) {
                return Err(state.stop_for(Damage::EpochReused));
            }
            let link = self.state_in(&mut state)?;
            let peer_vector = request.seen.join(&link.heard);
            if !peer_vector.covers_all(&link.peer_vector) {
                link.acknowledged = 0;
            }
            link.peer_vector = peer_vector.clone();
            // Unless I have all that it has, a write that one of my tombstones must beat may be on its way.
            state.stable = if state.seen.covers_all(&peer_vector) {
                peer_vector
            } else {
                state.stable.meet(&peer_vector)
            };
        }
        self.measure_backlog()
    }

    /// Whether the peer lacks anything. While it does not, its request waits.
    pub fn has_news(&self) -> bool {
        let state = self.db.shared.state.lock();
        state
            .link
            .as_ref()
            .is_some_and(|link| link.peer == self.peer && !link.peer_vector.covers_all(&state.seen))
    }

    /// Whether both nodes have seen the same, as far as this one knows.
    pub fn is_level(&self) -> bool {
        let state = self.db.shared.state.lock();
        state.link.as_ref().is_some_and(|link| link.peer == self.peer && link.peer_vector == state.seen)
    }

    /// Answers the last request heard, from one snapshot (rule 3). Writers go on while a large one is read.
    pub fn serve(&self, extent: Extent) -> Result<Round> {
        serve::serve(self, extent)
    }

    /// Merges a round in one transaction (rule 4). After an error, nothing of it has been applied.
    pub fn apply(&self, round: &Round) -> Result<Outcome> {
        apply::apply(self, round)
    }

    /// Notes what an applied round shows of the peer. Call it under the lock that raises `seen`, or the
    /// round's own writes would look like news.
    pub(super) fn note_applied(&self, state: &mut State, their_seen: &Vector) {
        if let Ok(link) = self.state_in(state) {
            link.heard = link.heard.join(their_seen);
            link.peer_vector = link.peer_vector.join(their_seen);
            state.stable = their_seen.clone();
        }
    }

    pub(super) fn measure_backlog(&self) -> Result<()> {
        let db = &self.db.shared;
        let (peer_vector, span, level) = {
            let mut state = db.state.lock();
            let peer_vector = self.state_in(&mut state)?.peer_vector.clone();
            let level = peer_vector.covers_all(&state.seen);
            (peer_vector, state.oplog, level)
        };
        let acknowledged = match level {
            true => span.last,
            false => oplog::covered_through(&*db.readers.begin()?, &peer_vector, span.cut, span.last)?,
        };
        let mut state = db.state.lock();
        let link = self.state_in(&mut state)?;
        // Whoever changed the vector meanwhile measures again.
        if link.peer_vector == peer_vector {
            link.acknowledged = acknowledged;
        }
        Ok(())
    }

    pub(super) fn state_in<'a>(&self, state: &'a mut State) -> Result<&'a mut LinkState> {
        state.link.as_mut().filter(|link| link.peer == self.peer).ok_or(Error::LinkReplaced)
    }
}
