//! `localdb-rig`: the standing rig from the command line, and the programs inside its containers.

mod cli;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let command = cli::Command::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,localdb_rig=info".into()))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();
    match command.run().await {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has seen enough, as with `localdb-rig logs | head`.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|e: &std::io::Error| e.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", localdb_rig::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
