//! Notices a process that was reverted together with its memory, and so writes in an epoch a second time.
//!
//! The peer reports the *witness*: this node's own `seen` entry in the last round that the peer applied. One
//! that this process never served comes from the life that it has forgotten. If the peer applied no round of
//! that life there is nothing to notice, so this is a guard and not a guarantee.

use std::collections::VecDeque;

use crate::stamp::Hlc;

const MAX_UNCONFIRMED: usize = 1024;

/// This epoch's own `seen` entry in the rounds that it has served.
#[derive(Default)]
pub struct Served {
    /// A witness up to here is taken on trust: a peer that was restored may report an old one.
    confirmed: Hlc,
    unconfirmed: VecDeque<Hlc>,
}

impl Served {
    pub fn note(&mut self, hlc: Hlc) {
        if hlc > self.unconfirmed.back().copied().unwrap_or(self.confirmed) {
            self.unconfirmed.push_back(hlc);
        }
        if self.unconfirmed.len() > MAX_UNCONFIRMED {
            self.confirm(self.unconfirmed[0]);
        }
    }

    /// Says whether the witness is one that this process could have served.
    pub fn confirm(&mut self, witness: Hlc) -> bool {
        if let Ok(index) = self.unconfirmed.binary_search(&witness) {
            self.unconfirmed.drain(..=index);
            self.confirmed = witness;
        }
        witness <= self.confirmed
    }
}
