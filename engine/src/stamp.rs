//! Stamps order writes, and vectors say which writes a node has seen.

use std::cmp::Ordering;
use std::fmt;

use rusqlite::Row;

/// A hybrid logical clock: microseconds of wall time, or one more than the highest value seen.
pub type Hlc = i64;

/// The origin of a write: a random number that a node draws each time it opens its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch(pub i64);

impl Epoch {
    pub(crate) fn random() -> Self {
        Self(rand::random_range(1..=i64::MAX))
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

/// When and where a transaction was written. The higher stamp wins a conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub hlc: Hlc,
    pub epoch: Epoch,
}

impl Stamp {
    /// Reads the columns `hlc, epoch`, starting at `first`.
    pub(crate) fn from_row(row: &Row<'_>, first: usize) -> rusqlite::Result<Self> {
        Ok(Self { hlc: row.get(first)?, epoch: Epoch(row.get(first + 1)?) })
    }
}

/// The highest HLC of each epoch. An epoch that is absent stands at 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vector {
    /// Sorted by epoch, with every HLC above 0, so that equal vectors have equal entries.
    entries: Vec<Stamp>,
}

impl Vector {
    pub fn get(&self, epoch: Epoch) -> Hlc {
        self.position(epoch).map_or(0, |index| self.entries[index].hlc)
    }

    pub fn covers(&self, stamp: Stamp) -> bool {
        self.get(stamp.epoch) >= stamp.hlc
    }

    pub fn covers_all(&self, other: &Self) -> bool {
        self.beside(other).all(|(_, mine, theirs)| mine >= theirs)
    }

    pub fn highest(&self) -> Hlc {
        self.entries.iter().map(|stamp| stamp.hlc).max().unwrap_or(0)
    }

    pub fn raise(&mut self, stamp: Stamp) {
        match self.position(stamp.epoch) {
            Ok(index) => self.entries[index].hlc = self.entries[index].hlc.max(stamp.hlc),
            Err(index) if stamp.hlc > 0 => self.entries.insert(index, stamp),
            Err(_) => {}
        }
    }

    /// What either vector covers.
    pub fn join(&self, other: &Self) -> Self {
        self.combine(other, Hlc::max)
    }

    /// What both vectors cover.
    pub fn meet(&self, other: &Self) -> Self {
        self.combine(other, Hlc::min)
    }

    /// The entries that turn `earlier` into this vector, by epoch. An HLC of 0 removes its epoch.
    pub fn changes_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = Stamp> + 'a {
        self.beside(earlier).filter(|(_, now, then)| now != then).map(|(epoch, hlc, _)| Stamp { hlc, epoch })
    }

    /// The inverse of [`Self::changes_since`].
    pub fn with_changes(&self, changes: impl IntoIterator<Item = Stamp>) -> Self {
        let mut entries: Vec<Stamp> = changes.into_iter().chain(self.entries.iter().copied()).collect();
        // The sort is stable, so of two entries for one epoch the change comes first and stays.
        entries.sort_by_key(|stamp| stamp.epoch);
        entries.dedup_by_key(|stamp| stamp.epoch);
        entries.retain(|stamp| stamp.hlc > 0);
        Self { entries }
    }

    fn position(&self, epoch: Epoch) -> Result<usize, usize> {
        self.entries.binary_search_by_key(&epoch, |stamp| stamp.epoch)
    }

    fn combine(&self, other: &Self, pick: fn(Hlc, Hlc) -> Hlc) -> Self {
        let picked = self.beside(other).map(|(epoch, mine, theirs)| Stamp { hlc: pick(mine, theirs), epoch });
        Self { entries: picked.filter(|stamp| stamp.hlc > 0).collect() }
    }

    /// Each epoch of either vector, with its HLC in both.
    fn beside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (Epoch, Hlc, Hlc)> + 'a {
        let (mut mine, mut theirs) = (self.entries.iter().peekable(), other.entries.iter().peekable());
        std::iter::from_fn(move || {
            let order = match (mine.peek(), theirs.peek()) {
                (Some(left), Some(right)) => left.epoch.cmp(&right.epoch),
                (Some(_), None) => Ordering::Less,
                (None, _) => Ordering::Greater,
            };
            let left = mine.next_if(|_| order.is_le());
            let right = theirs.next_if(|_| order.is_ge());
            let hlc = |entry: Option<&Stamp>| entry.map_or(0, |stamp| stamp.hlc);
            Some((left.or(right)?.epoch, hlc(left), hlc(right)))
        })
    }
}

impl FromIterator<Stamp> for Vector {
    fn from_iter<I: IntoIterator<Item = Stamp>>(stamps: I) -> Self {
        let mut vector = Self::default();
        stamps.into_iter().for_each(|stamp| vector.raise(stamp));
        vector
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vector<const N: usize>(entries: [(i64, Hlc); N]) -> Vector {
        entries.into_iter().map(|(epoch, hlc)| Stamp { hlc, epoch: Epoch(epoch) }).collect()
    }

    #[test]
    fn an_absent_epoch_stands_at_zero() {
        let (left, right) = (vector([(1, 5), (2, 7)]), vector([(2, 9), (3, 1)]));
        assert_eq!(left.join(&right), vector([(1, 5), (2, 9), (3, 1)]));
        assert_eq!(left.meet(&right), vector([(2, 7)]));
        assert!(!left.covers_all(&right) && !right.covers_all(&left));
        assert!(left.covers_all(&Vector::default()));
    }

    #[test]
    fn changes_name_only_what_differs_and_can_lower_or_remove() {
        let (earlier, later) = (vector([(1, 5), (2, 7), (3, 4)]), vector([(2, 7), (3, 2), (4, 8)]));
        assert_eq!(later.changes_since(&earlier).count(), 3);
        assert_eq!(earlier.with_changes(later.changes_since(&earlier)), later);
    }
}
