//! Runs checks side by side, each on a rig of its own, and keeps the report up to date.

mod aftermath;
mod exhibits;
pub mod trial;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use localdb_rig::{Images, NodeSource, Plan};
use parking_lot::Mutex;

use crate::check::{Entry, Mode};
use crate::report::{Decision, Report, terminal};

/// What is on trial. Every check's plan passes through here before it starts.
#[derive(Clone, Default)]
pub struct Subject {
    pub node: NodeSource,
}

impl Subject {
    fn apply(&self, plan: Plan) -> Plan {
        plan.node_source(self.node.clone())
    }
}

pub struct Run {
    pub checks: Vec<&'static Entry>,
    pub modes: Vec<Mode>,
    pub subject: Subject,
    pub folder: PathBuf,
    pub jobs: usize,
}

impl Run {
    /// Prints a line for each trial and then the verdict, and writes the report.
    pub async fn execute(self) -> Result<Decision> {
        let report = Report::new(&self.checks, &self.modes);
        report.save(&self.folder)?;
        let journal = Arc::new(Journal { folder: self.folder.clone(), report: Mutex::new(report) });

        let interrupted = Arc::clone(&journal);
        localdb_rig::on_interrupt(move || {
            if let Err(error) = interrupted.finish(Some("the run was interrupted".into())) {
                eprintln!("{error:#}");
            }
        });

        let stopped = self.run_trials(&journal).await.err();
        journal.finish(stopped.map(|error| format!("{error:#}")))
    }

    async fn run_trials(&self, journal: &Arc<Journal>) -> Result<()> {
        localdb_rig::engine_available().await?;
        let images = Images::prepare(&self.subject.node).await?;
        journal.update(|report| report.node_image = Some(images.node))?;

        let trials = self.checks.iter().flat_map(|check| self.modes.iter().map(move |mode| (*check, *mode)));
        let finished = stream::iter(trials)
            .take_while(|_| std::future::ready(journal.is_open()))
            .map(|(check, mode)| {
                let (subject, folder, journal) =
                    (self.subject.clone(), self.folder.clone(), Arc::clone(journal));
                // Scenarios read and hash database files, so each has a thread to block.
                tokio::task::spawn_blocking(move || {
                    let trial = tokio::runtime::Handle::current()
                        .block_on(trial::run(check, mode, &subject, &folder));
                    journal.update(|report| {
                        say(&terminal::trial_line(check.name, mode, &trial));
                        report.record(check.name, mode, trial);
                    })
                })
            })
            .buffer_unordered(self.jobs);
        finished.err_into().try_for_each(std::future::ready).await
    }
}

/// The report on disk. Once finished it stays as it is, so the trials that an interruption tears down
/// are not recorded as failures of the node.
struct Journal {
    folder: PathBuf,
    report: Mutex<Report>,
}

impl Journal {
    fn is_open(&self) -> bool {
        self.report.lock().finished.is_none()
    }

    fn update(&self, change: impl FnOnce(&mut Report)) -> Result<()> {
        let mut report = self.report.lock();
        if report.finished.is_some() {
            return Ok(());
        }
        change(&mut report);
        report.save(&self.folder)?;
        if report.finished.is_some() {
            say(&terminal::summary(&report, &self.folder));
        }
        Ok(())
    }

    fn finish(&self, stopped: Option<String>) -> Result<Decision> {
        self.update(|report| report.finish(stopped))?;
        Ok(self.report.lock().verdict)
    }
}

/// A closed pipe or terminal must not end a run that has rigs to remove and a report to write.
fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
