//! Runs checks side by side, each on a rig of its own, and keeps the report up to date.

mod aftermath;
mod exhibits;
mod gauges;
pub mod review;
pub mod trial;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use localdb_rig::Images;
use parking_lot::Mutex;

use crate::check::{Entry, Input, Mode};
use crate::report::terminal::{self, Progress};
use crate::report::{Decision, Report};
use crate::subject::Subject;
use crate::subject::admission::{self, Refusal};
use crate::verdict::printable;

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
        let report = Report::new(&self.checks, &self.modes, &self.subject);
        report.save(&self.folder)?;
        let progress = Progress::new(self.checks.len() * self.modes.len());
        let journal = Arc::new(Journal { folder: self.folder.clone(), progress, report: Mutex::new(report) });

        let interrupted = Arc::clone(&journal);
        localdb_rig::on_interrupt(move || {
            if let Err(error) = interrupted.finish(Some("the run was interrupted".into())) {
                eprintln!("{}", printable(&format!("{error:#}")));
            }
        });

        let stopped = match self.admit(&journal).await {
            Ok(()) => self.run_trials(&journal).await.err(),
            Err(Refusal::Rejected(reason)) => journal.update(|report| report.refusal = Some(reason)).err(),
            Err(Refusal::Undecided(error)) => Some(error),
        };
        journal.finish(stopped.map(|error| format!("{error:#}")))
    }

    /// Turns away in seconds what every check would take a deadline to fail on.
    async fn admit(&self, journal: &Journal) -> Result<(), Refusal> {
        localdb_rig::engine_available().await?;
        let engine = localdb_rig::engine_version().await?;
        journal.update(|report| report.host.engine = Some(engine))?;

        let inputs = &self.subject.inputs;
        let previous = inputs.previous_node.iter().map(|build| ("Previous build", build));
        let builds: Vec<_> = [("Build", &inputs.node)].into_iter().chain(previous).collect();
        let mut hashes = Vec::new();
        for (place, &(role, build)) in builds.iter().enumerate() {
            let fingerprint = admission::identify(role, build).await?;
            hashes.push(fingerprint.sha256.clone());
            let line = format!("{role}: {}, SHA-256 {:.12}", fingerprint.name, fingerprint.sha256);
            journal.progress.say(&printable(&line));
            journal.update(|report| report.inputs.insert(place, fingerprint))?;
            let version = admission::version(role, build).await?;
            journal.update(|report| report.inputs[place].version = Some(version))?;
        }
        self.subject.admit_configurations().await?;
        for (role, build) in builds {
            admission::try_out(role, build).await?;
        }

        let (image, treatments) = (Images::prepare(&inputs.node).await?.node, self.subject.treatments());
        for treatment in &treatments {
            let (file, tuned, swapped) =
                (printable(&treatment.file), treatment.tuning.len(), treatment.swaps.len());
            journal
                .progress
                .say(&format!("Configuration: {file}, {tuned} settings to test and {swapped} swapped"));
        }
        Ok(journal.update(|report| {
            (report.node_image, report.configurations) = (Some(image), treatments);
            report.not_tested.splice(..0, self.subject.not_tested(&self.checks));
            if matches!(&hashes[..], [build, previous] if build == previous) {
                let what = Input::PreviousBuild.description();
                report
                    .not_tested
                    .insert(0, format!("{what}: the previous build is the same as the one under test."));
            }
        })?)
    }

    async fn run_trials(&self, journal: &Arc<Journal>) -> Result<()> {
        // The slowest checks are late in the registry. Started last, they would run on alone at the end.
        let trials =
            self.checks.iter().rev().flat_map(|check| self.modes.iter().map(move |mode| (*check, *mode)));
        let finished = stream::iter(trials)
            .take_while(|_| std::future::ready(journal.is_open()))
            .map(|(check, mode)| {
                let (subject, folder, journal) =
                    (self.subject.clone(), self.folder.clone(), Arc::clone(journal));
                // Scenarios read and hash database files, so each has a thread to block.
                tokio::task::spawn_blocking(move || {
                    journal.progress.begin(check.name, mode);
                    let trial = tokio::runtime::Handle::current()
                        .block_on(trial::run(check, mode, &subject, &folder));
                    journal.update(|report| {
                        journal.progress.end(check.name, mode, &trial);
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
    progress: Progress,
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
            self.progress.close();
            report.publish(&self.folder)?;
            self.progress.say(&terminal::summary(&report, &self.folder));
        }
        Ok(())
    }

    fn finish(&self, stopped: Option<String>) -> Result<Decision> {
        self.update(|report| report.finish(stopped))?;
        Ok(self.report.lock().verdict)
    }
}
