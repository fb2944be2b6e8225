//! `backup`, `restore` and `reseed`.

use std::path::Path;

use super::output::Output;
use crate::config::Config;
use crate::recovery::{self, Replaced};

pub fn back_up(config: &Config, file: &Path, output: Output) -> anyhow::Result<()> {
    let backup = recovery::back_up(config, file)?;
    let rows = [
        ["Backup".into(), format!("{}, {} bytes", backup.file.display(), backup.bytes)],
        ["Alarms".into(), format!("{} pending, {} dead", backup.pending, backup.dead)],
    ];
    output.show(&backup, rows)
}

pub fn report(replaced: &Replaced, output: Output) -> anyhow::Result<()> {
    let Replaced { set_aside, alarms, delivered, generations, problems } = replaced;
    let former = set_aside.as_ref().map_or("there was no file".into(), |folder| folder.display().to_string());
    let taken = format!(
        "{} taken back in ({} of them dead letters), {} already there",
        alarms.new, alarms.dead, alarms.already_there
    );
    let mut rows = vec![("Set aside", former), ("Alarms", taken)];
    if *delivered > 0 {
        rows.push(("Left out", format!("{delivered} alarms of the backup, which have left the queue since")));
    }
    rows.extend(generations.iter().map(|generation| ("Deployment", format!("generation {generation} kept"))));
    rows.extend(problems.iter().map(|problem| ("NOT READ", problem.clone())));
    rows.push(("Next", "start the node".into()));
    output.show(replaced, rows.into_iter().map(|(topic, text)| [topic.into(), text]))
}
