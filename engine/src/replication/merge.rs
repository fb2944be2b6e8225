//! Rule 5: which of two versions of a row stays.

use crate::stamp::Vector;
use crate::storage::records::Record;

/// One node's record of a key, and everything that the node has seen.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub record: Option<Record>,
    pub seen: &'a Vector,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Winner {
    Mine,
    Theirs(Record),
    /// The row and its record go.
    Neither,
}

/// A node that has seen a version and no longer holds it has overwritten it, whatever the clocks say. Stamps
/// decide only between versions that were written in ignorance of each other.
pub fn merge(mine: Side<'_>, theirs: Side<'_>) -> Winner {
    if mine.record.map(|record| record.stamp) == theirs.record.map(|record| record.stamp) {
        return Winner::Mine;
    }
    // My tombstone stands even if they have seen it: they may merely have pruned it.
    let my_standing = mine.record.filter(|record| record.deleted || !theirs.seen.covers(record.stamp));
    // Likewise a tombstone of theirs that I have pruned still gets to beat an older write.
    let their_standing = theirs
        .record
        .filter(|record| !mine.seen.covers(record.stamp) || (record.deleted && my_standing.is_some()));
    match (my_standing, their_standing) {
        (Some(mine), Some(theirs)) if mine.stamp > theirs.stamp => Winner::Mine,
        (_, Some(theirs)) => Winner::Theirs(theirs),
        (Some(_), None) => Winner::Mine,
        (None, None) if mine.record.is_none() => Winner::Mine,
        (None, None) => Winner::Neither,
    }
}
