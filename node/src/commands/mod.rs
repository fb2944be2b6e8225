//! The `localdb-node` command line.

mod alarms;
mod check_config;
mod client;
mod dead;
mod delivery;
mod deploy;
mod logging;
mod output;
mod preflight;
mod recovery;
mod replica;
mod run;
mod status;
mod switchover;
mod upload;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{Parser, Subcommand};

use self::output::Output;
use crate::config::Config;
use crate::heap;
use crate::node::HealthStatus;
use crate::recovery::{reseed, restore};
use crate::sync::generate_key;
use crate::text::{explain, printable};

/// How long an exit waits for blocking work, such as a name look-up that nothing answers.
const EXIT_GRACE: Duration = Duration::from_millis(500);

/// Keeps a site's deployed configuration and its alarms in a SQLite database that a redundant pair replicates.
#[derive(Parser)]
#[command(name = "localdb-node", version)]
struct Cli {
    /// The node's YAML configuration
    #[arg(long, short, global = true, env = "LOCALDB_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON in place of text
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the node until SIGTERM or Ctrl-C
    Run,
    /// Show how the running node is; exits 0 healthy, 1 degraded or the peer cannot deliver, 2 unhealthy, down or not asked
    Status,
    /// Check the configuration and its secrets, without starting or contacting anything
    CheckConfig,
    /// Print a new random key, for local_db.api_key or http.token
    Keygen,
    /// Publish and list deployments in central SQL
    #[command(subcommand)]
    Deploy(deploy::Command),
    /// Give the running node alarms
    #[command(subcommand)]
    Alarms(alarms::Command),
    /// List, retry, export, import and discard the alarms that the drain gave up on
    #[command(subcommand)]
    Dead(dead::Command),
    /// Count what migrating the legacy alarm queue would do
    Migrate(alarms::Migrate),
    /// Move the Primary role to the other node, repeating no alarm
    Switchover,
    /// Try this configuration on this host and against the other, changing nothing; exits 0 GO, 1 NO-GO, 3 not proven
    Preflight(preflight::Preflight),
    /// Compare the two copies by table; exits 0 equal, 1 different, 2 not compared
    Verify,
    /// See and retry the rows that sync set apart
    #[command(subcommand)]
    Rows(replica::Rows),
    /// Copy the database to a new file, whether or not the node runs
    Backup {
        /// Where to write the copy; it must not exist
        file: PathBuf,
    },
    /// Set the stopped node's file aside for a backup, and take its undelivered alarms back in
    Restore {
        /// A copy that `backup` wrote
        file: PathBuf,
    },
    /// Set the stopped node's file aside for an empty one, and take its undelivered alarms back in
    Reseed,
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let failure = match cli.command {
        Command::Status => ExitCode::from(HealthStatus::Unhealthy as u8),
        Command::Verify => ExitCode::from(replica::NOT_COMPARED),
        _ => ExitCode::FAILURE,
    };
    execute(cli).unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "error: {}", printable(&explain(&*error)));
        failure
    })
}

fn execute(cli: Cli) -> anyhow::Result<ExitCode> {
    heap::configure();
    logging::start()?;
    // reqwest wants a default even for plain HTTP. This fails only if there is one already.
    let _ = crate::crypto::provider().as_ref().clone().install_default();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.enable_all().thread_keep_alive(heap::THREAD_KEEP_ALIVE).build();
    let runtime = runtime.context("cannot start the async runtime")?;
    let outcome = runtime.block_on(dispatch(cli));
    runtime.shutdown_timeout(EXIT_GRACE);
    outcome
}

async fn dispatch(cli: Cli) -> anyhow::Result<ExitCode> {
    let file = || cli.config.as_ref().context("give the configuration with --config FILE or LOCALDB_CONFIG");
    let config = || anyhow::Ok(Config::load(file()?)?);
    let output = Output { json: cli.json };
    match cli.command {
        Command::Status => {
            return status::show(&Config::load(file()?).map_err(status::not_asked)?, output).await;
        }
        Command::Preflight(command) => return command.run(&config()?, output).await,
        Command::Verify => return replica::verify(&config()?, output).await,
        Command::Rows(command) => return command.run(&config()?, output).await,
        Command::Backup { file } => recovery::back_up(&config()?, &file, output)?,
        Command::Restore { file } => recovery::report(&restore(&config()?, &file)?, output)?,
        Command::Reseed => recovery::report(&reseed(&config()?)?, output)?,
        Command::Run => run::run(config()?).await?,
        Command::CheckConfig => check_config::check(&config()?, output)?,
        Command::Keygen => output::print(&generate_key())?,
        Command::Deploy(command) => command.run(config, output).await?,
        Command::Alarms(command) => command.run(&config()?, output).await?,
        Command::Dead(command) => command.run(&config()?, output).await?,
        Command::Migrate(command) => command.run(&config()?, output)?,
        Command::Switchover => switchover::switch_over(&config()?, output).await?,
    }
    Ok(ExitCode::SUCCESS)
}
