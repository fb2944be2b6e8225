//! The predicate that the drain asks before each batch.

use std::fmt;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Primary,
    Secondary,
    /// Out of the redundant set, says the supervisor.
    Detached,
    #[default]
    Unknown,
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// What a node's role allows at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub role: Role,
    replicated: bool,
    batches_in_flight: usize,
}

impl Position {
    /// An unreplicated queue drains whatever the role, since nobody else will drain it.
    pub fn may_drain(self) -> bool {
        !self.replicated || self.role == Role::Primary
    }

    /// The Primary of an unreplicated pair is given the same events, and no ledger could tell
    /// its Secondary which of them were delivered.
    pub fn may_store(self) -> bool {
        self.replicated || self.role != Role::Secondary
    }

    pub fn replicated(self) -> bool {
        self.replicated
    }

    /// A batch may still be on its way after the gate has closed.
    pub fn sending(self) -> bool {
        self.batches_in_flight > 0
    }
}

/// Shared by whoever decides the role and the drain that obeys it. Taking a [`Pass`] and changing
/// the role exclude each other, so a closed latch that is not sending stays silent.
#[derive(Clone, Debug)]
pub struct Latch(watch::Sender<Position>);

/// Leave to send one batch, to be held until the historian's answer is on disk.
#[derive(Debug)]
pub struct Pass(Latch);

impl Latch {
    pub fn new(replicated: bool, role: Role) -> Self {
        Self(watch::Sender::new(Position { role, replicated, batches_in_flight: 0 }))
    }

    pub fn position(&self) -> Position {
        *self.0.borrow()
    }

    pub fn set_role(&self, role: Role) {
        self.0.send_if_modified(|position| std::mem::replace(&mut position.role, role) != role);
    }

    /// Wakes when the role changes, and when the last batch behind a closed gate has ended.
    pub fn watch(&self) -> watch::Receiver<Position> {
        self.0.subscribe()
    }

    pub fn pass(&self) -> Option<Pass> {
        let mut open = false;
        self.0.send_if_modified(|position| {
            open = position.may_drain();
            position.batches_in_flight += usize::from(open);
            false
        });
        open.then(|| Pass(self.clone()))
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.0.send_if_modified(|position| {
            position.batches_in_flight -= 1;
            !position.may_drain()
        });
    }
}
