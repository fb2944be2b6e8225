//! The commands.

mod fault;
mod serve;
mod status;
mod up;

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Parser};
use localdb_rig::{Images, NodeSource, Rig, Service, remove_abandoned_rigs};

/// Runs two pairs of LocalDb nodes, central SQL and a stub historian in containers, and breaks them on request.
#[derive(Parser)]
#[command(name = "localdb-rig", version)]
pub enum Command {
    /// Start the rig, with a deployment published and alarms flowing, and leave it running
    Up(NodeBuild),
    /// Show what is where, what each node reports, and the faults in force
    Status,
    /// Print logs
    Logs {
        /// The services whose logs to print; by default, all
        services: Vec<Service>,
        /// Print only this many of the last lines of each
        #[arg(long, value_name = "LINES")]
        tail: Option<usize>,
    },
    /// Break something
    #[command(subcommand)]
    Fault(fault::Fault),
    /// Undo every fault, and start what is stopped
    Heal,
    /// Remove the rig with its data, and whatever killed test runs left
    Down,
    /// Build the images, name them for Compose, and print their tags
    Images {
        #[command(flatten)]
        build: NodeBuild,
        /// Also remove the images of other builds
        #[arg(long)]
        prune: bool,
    },
    /// Run one of the services inside its container
    #[command(subcommand, hide = true)]
    Serve(serve::Server),
}

#[derive(Args)]
pub struct NodeBuild {
    /// The node to run; by default, the localdb-node beside this program
    #[arg(long, value_name = "FILE", conflicts_with = "image")]
    node_binary: Option<PathBuf>,
    /// Run the node from an image that has localdb-node on its PATH
    #[arg(long, value_name = "REF")]
    image: Option<String>,
}

impl NodeBuild {
    fn source(self) -> NodeSource {
        self.node_binary.map(NodeSource::Binary).or(self.image.map(NodeSource::Image)).unwrap_or_default()
    }
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Up(build) => status::print(&up::up(build.source()).await?).await,
            Self::Status => status::print(&standing().await?).await,
            Self::Logs { services, tail } => print_logs(&standing().await?, services, tail).await,
            Self::Fault(fault) => {
                let rig = standing().await?;
                fault.inject(&rig).await?;
                for event in rig.history() {
                    let services: Vec<_> = event.services.iter().map(|service| service.name()).collect();
                    writeln!(stdout(), "{}: {}", services.join(", "), event.action)?;
                }
                Ok(())
            }
            Self::Heal => {
                standing().await?.heal().await?;
                Ok(writeln!(stdout(), "Every service is running, and no fault is in force.")?)
            }
            Self::Down => {
                Rig::remove_standing().await?;
                remove_abandoned_rigs().await?;
                Ok(writeln!(stdout(), "The rig is down.")?)
            }
            Self::Images { build, prune } => prepare_images(build.source(), prune).await,
            Self::Serve(server) => server.run().await,
        }
    }
}

async fn standing() -> Result<Rig> {
    Rig::standing().await?.context("the rig is not up: start it with `make rig-up` or `localdb-rig up`")
}

async fn print_logs(rig: &Rig, services: Vec<Service>, tail: Option<usize>) -> Result<()> {
    for service in if services.is_empty() { Service::ALL.to_vec() } else { services } {
        let log = rig.logs(service).await?;
        let skipped = tail.map_or(0, |tail| log.lines().count().saturating_sub(tail));
        for line in log.lines().skip(skipped) {
            writeln!(stdout(), "{service:<9} | {line}")?;
        }
    }
    Ok(())
}

async fn prepare_images(source: NodeSource, prune: bool) -> Result<()> {
    let images = Images::prepare(&source).await?;
    images.tag_for_compose().await?;
    if prune {
        images.prune_others().await?.iter().for_each(|tag| tracing::info!("removed the image {tag}"));
    }
    Ok(images.by_name().iter().try_for_each(|(_, tag)| writeln!(stdout(), "{tag}"))?)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_help_describes_every_argument() {
        let mut commands = vec![super::Command::command()];
        while let Some(command) = commands.pop() {
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{command}: {}", argument.get_id());
            }
            commands.extend(command.get_subcommands().filter(|inner| !inner.is_hide_set()).cloned());
        }
    }
}
