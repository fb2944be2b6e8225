//! What is on trial: a build, and perhaps an operator's configurations, artifact and legacy queue.
//!
//! Their files are read once and never written. Of a configuration, only the values of known tuning keys reach
//! a running node; the rest of the file is seen by `check-config` alone, in a container with no network.

pub mod admission;
mod configuration;
mod document;
mod files;
mod keys;
mod pairing;
#[cfg(test)]
mod tests;
mod tuning;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use localdb_rig::{Artifact, Inputs, NodeSource, Plan};

use self::configuration::Configuration;
use crate::check::{Entry, Input, Mode};
use crate::report::Fingerprint;
use crate::scenario::legacy;
use crate::scenario::pair::PAIR;

/// The operator's inputs, as the command line names them.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Your inputs")]
pub struct Arguments {
    /// The build to judge [default: the localdb-node beside this program]
    #[arg(long, value_name = "FILE")]
    node_binary: Option<PathBuf>,
    /// The build to judge, as an image that the engine already has
    #[arg(long, value_name = "REF", conflicts_with = "node_binary")]
    image: Option<String>,
    /// A node's configuration, once for each node of the pair. Its tuning is tested; its addresses, paths,
    /// secrets and apply command are swapped for the rig's
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// A deployment of yours, to cache, replicate and boot from
    #[arg(long, value_name = "FILE")]
    artifact: Option<PathBuf>,
    /// A legacy alarm queue of yours, a copy of which is migrated. Adds the check legacy_file
    #[arg(long, value_name = "FILE")]
    legacy_db: Option<PathBuf>,
    /// The build that runs today. Adds the check rolling_upgrade
    #[arg(long, value_name = "FILE")]
    previous_binary: Option<PathBuf>,
}

#[derive(Clone, Default)]
pub struct Subject {
    pub inputs: Inputs,
    /// None, one for both nodes, or one each.
    configurations: Vec<Configuration>,
    /// Of everything but the builds, which are hashed as their images are made.
    pub(crate) fingerprints: Vec<Fingerprint>,
}

impl Subject {
    /// Fails if a file cannot be read, or is not the kind that was asked for.
    pub fn read(arguments: Arguments) -> Result<Self> {
        let Arguments { node_binary, image, config, artifact, legacy_db, previous_binary } = arguments;
        ensure!(config.len() <= 2, "a pair has two nodes, but --config was given {} times", config.len());
        let mut subject = Self::default();
        let binary = |path: PathBuf| files::open(&path).map(|_| NodeSource::Binary(path));
        subject.inputs.node =
            node_binary.map(binary).transpose()?.or(image.map(NodeSource::Image)).unwrap_or_default();
        subject.inputs.previous_node = previous_binary.map(binary).transpose()?;

        for path in config {
            let bytes = files::read(&path, files::MAX_CONFIGURATION_MIB)?;
            subject.fingerprints.push(Fingerprint::of("Configuration", &path, &bytes));
            subject.configurations.push(Configuration::new(&path, bytes, |name| std::env::var(name).ok())?);
        }
        // Scenarios expect site-a-1 to be the preferred node.
        subject.configurations.sort_by_key(|file| !file.is_preferred());
        if let Some(path) = artifact {
            let bytes = files::read(&path, files::MAX_ARTIFACT_MIB)?;
            ensure!(!bytes.is_empty(), "the artifact {} is empty", path.display());
            subject.fingerprints.push(Fingerprint::of("Artifact", &path, &bytes));
            subject.inputs.artifact = Some(Artifact::from(bytes));
        }
        if let Some(path) = legacy_db {
            let parts = files::read_database(&path)?;
            legacy::rows(&parts)
                .map_err(|error| error.context(format!("{} is not a legacy alarm queue", path.display())))?;
            for (suffix, bytes) in &parts {
                subject.fingerprints.push(Fingerprint::of(
                    "Legacy queue",
                    &files::with_suffix(&path, suffix),
                    bytes,
                ));
            }
            subject.inputs.legacy_files = Some(Arc::new(parts));
        }
        Ok(subject)
    }

    pub fn has(&self, input: Input) -> bool {
        match input {
            Input::Artifact => self.inputs.artifact.is_some(),
            Input::LegacyFile => self.inputs.legacy_files.is_some(),
            Input::PreviousBuild => self.inputs.previous_node.is_some(),
        }
    }

    /// The check's plan on this subject, and each way in which it departs from the configurations.
    pub(crate) fn plan(&self, check: &Entry, mode: Mode) -> (Plan, Vec<String>) {
        // A control has to bite whatever the operator's data is like, so it keeps to the rig's own.
        let gives =
            |input| check.input == Some(input) && (input == Input::PreviousBuild || !mode.is_control());
        let Inputs { node, previous_node, artifact, legacy_files } = self.inputs.clone();
        let plan = (check.plan)(mode).inputs(Inputs {
            node,
            previous_node: previous_node.filter(|_| gives(Input::PreviousBuild)),
            artifact: artifact.filter(|_| gives(Input::Artifact)),
            legacy_files: legacy_files.filter(|_| gives(Input::LegacyFile)),
        });
        let mut overrides = plan.overrides();
        (tuning::lay_under(plan, check.name, &self.configurations, &mut overrides), overrides)
    }

    pub(crate) fn treatments(&self) -> Vec<crate::report::Treatment> {
        let nodes = PAIR.chunks(if self.configurations.len() == 1 { 2 } else { 1 });
        self.configurations.iter().zip(nodes).map(|(file, nodes)| file.treatment(nodes)).collect()
    }

    /// What a run of these checks leaves open about these inputs.
    pub(crate) fn not_tested(&self, checks: &[&Entry]) -> Vec<String> {
        let mut gaps = Vec::new();
        if self.configurations.is_empty() {
            gaps.push(
                "Your configuration: no --config was given, so the nodes ran with the rig's own.".to_owned(),
            );
        }
        for input in [Input::Artifact, Input::LegacyFile, Input::PreviousBuild] {
            let (what, flag) = (input.description(), input.flag());
            if !self.has(input) {
                gaps.push(format!("{what}: no {flag} was given."));
            } else if !checks.iter().any(|check| check.input == Some(input)) {
                gaps.push(format!("{what}: no check of this run uses {flag}."));
            }
        }
        if matches!(self.inputs.node, NodeSource::Image(_)) {
            gaps.push(
                "The image's own user and entry point: the rig ran `localdb-node` in it as root.".to_owned(),
            );
        }
        gaps.extend(pairing::gaps(&self.configurations));
        gaps.extend(self.configurations.iter().flat_map(Configuration::gaps));
        gaps.extend(tuning::gaps(&self.configurations));
        gaps
    }
}
