//! Works out what a node must show from the history of writes alone, with none of the engine's rules.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use localdb_engine::{Hlc, Stamp, Vector};

use super::application::{Content, KEYS, View};

/// The transactions that a file reflects, by number.
pub type Knowledge = BTreeSet<usize>;

pub struct Transaction {
    pub stamp: Stamp,
    /// `None` is a delete.
    pub changes: BTreeMap<char, Option<Content>>,
    /// What its node knew when it was written.
    pub past: Knowledge,
}

#[derive(Default)]
pub struct Oracle {
    pub transactions: Vec<Transaction>,
    /// Some node has been unpaired, wiped, restored or cloned, so a write that lost to a delete which it had
    /// not seen may come back.
    pub memory_was_lost: bool,
}

impl Oracle {
    pub fn with_hlc(&self, hlc: Hlc) -> Option<usize> {
        self.transactions.iter().position(|transaction| transaction.stamp.hlc == hlc)
    }

    pub fn judge(&self, known: &Knowledge, seen: &Vector, view: &View) -> Result<()> {
        KEYS.into_iter().try_for_each(|key| self.judge_key(key, known, view))?;
        for (number, transaction) in self.transactions.iter().enumerate() {
            let claimed = seen.covers(transaction.stamp);
            ensure!(claimed == known.contains(&number), "wrong vector: seen is wrong about write {number}");
        }
        Ok(())
    }

    /// Of the known writes that no other known write replaced, the one with the highest stamp must show.
    fn judge_key(&self, key: char, known: &Knowledge, view: &View) -> Result<()> {
        let all = &self.transactions;
        let writes = || known.iter().copied().filter(|&number| all[number].changes.contains_key(&key));
        let replaced = |number: usize| writes().any(|later| all[later].past.contains(&number));
        let winner = writes().filter(|&number| !replaced(number)).max_by_key(|&number| all[number].stamp);
        let content_of = |number: usize| all[number].changes[&key];

        let shown = view.live.get(&key).map(|&hlc| writes().find(|&number| all[number].stamp.hlc == hlc));
        let shown = match shown {
            Some(None) => bail!("invented: {key} has a record that no known write made"),
            other => other.flatten(),
        };
        if let Some(winner) = winner.filter(|&number| content_of(number).is_some()) {
            ensure!(shown == Some(winner), "lost: {key} should show write {winner}, and shows {shown:?}");
        } else if let Some(shown) = shown {
            ensure!(self.memory_was_lost && !replaced(shown), "resurrected: {key} shows write {shown}");
        }
        let (row, expected) = (view.rows.get(&key).copied(), shown.and_then(content_of));
        ensure!(
            row == expected || view.parked.contains(&key),
            "wrong row: {key} is {row:?}, not {expected:?}"
        );
        Ok(())
    }
}
