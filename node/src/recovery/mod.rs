//! Backs up a node's file, and replaces it with a backup or with an empty one. Every call blocks.
//!
//! A replacement is built whole in a scratch folder, from a copy of the present file, and only then swapped
//! in. The present file is never opened, changed or deleted. Where it cannot be told whether an alarm was
//! delivered, the alarm is kept: a repeat has the same id, and a loss cannot be mended.

mod altered;
mod backup;
mod carry;
mod rescue;
mod swap;
mod watch;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Serialize;

pub use self::backup::{BackedUp, back_up};
use self::swap::Swap;
pub use self::swap::finish_interrupted;
pub use self::watch::CorruptionWatch;
use crate::alarms::Tally;
use crate::config::Config;
use crate::database::open_at;
use crate::engine::offline;

/// What a restore or a reseed did.
#[derive(Debug, Default, Serialize)]
pub struct Replaced {
    /// The folder that now holds the former file, if there was one.
    pub set_aside: Option<PathBuf>,
    /// The former file's undelivered alarms.
    pub alarms: Tally,
    /// Alarms of the backup that the former file had seen leave the queue, and that were left out.
    pub delivered: u64,
    /// The cached deployments that were carried over.
    pub generations: Vec<i64>,
    /// What could not be read.
    pub problems: Vec<String>,
}

/// Starts again from an empty file, which the peer fills.
pub fn reseed(config: &Config) -> anyhow::Result<Replaced> {
    replace(config, |_| Ok(()))
}

/// Starts again from a backup.
pub fn restore(config: &Config, file: &Path) -> anyhow::Result<Replaced> {
    replace(config, |draft| {
        backup::unpack(file, draft, &config.node.cluster_id)
            .with_context(|| format!("cannot restore {}", file.display()))
    })
}

fn replace(config: &Config, begin: impl FnOnce(&Path) -> anyhow::Result<()>) -> anyhow::Result<Replaced> {
    let swap = Swap::begin(&database(config)?)?;
    let draft = swap.scratch("draft.db");
    begin(&draft)?;
    let new = open_at(config, &draft)?;
    let mut replaced = Replaced::default();
    if fs::exists(swap.path())? {
        let copy = swap.scratch("present.db");
        offline::copy_untouched(swap.path(), &copy)?;
        let old = rescue::open(config, &copy, &swap.scratch("rescued.db"))?;
        replaced = carry::carry_over(config, old, &new)?;
    }
    new.close();
    Ok(Replaced { set_aside: swap.commit(&draft)?, ..replaced })
}

fn database(config: &Config) -> anyhow::Result<PathBuf> {
    ensure!(config.node.is_driver(), "this node has no database: node.roles lacks driver");
    Ok(offline::resolve(&config.local_db.path))
}
