//! `localdb-gate`: runs the live checks and gives a verdict.

use std::io::{IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Parser};
use localdb_checks::check::{Entry, Mode};
use localdb_checks::report::{Decision, folder, manifest};
use localdb_checks::runner::{Run, review};
use localdb_checks::subject::{self, Subject};
use localdb_checks::{ChaosSettings, catalogue, registry};
use tracing_subscriber::EnvFilter;

/// Runs the live checks against real nodes in containers, and gives a verdict.
#[derive(Parser)]
#[command(name = "localdb-gate", version)]
enum Command {
    /// Run checks. Exits 0 if all passed, 1 if one failed, 2 if it could not tell
    Run(Box<RunArguments>),
    /// Send alarms and deployments under a seeded schedule of faults, and judge the history. Exits as `run` does
    Chaos(ChaosArguments),
    /// Judge the saved evidence of a run, or of one check in it, again. Exits as `run` does
    Judge {
        /// The folder of a run, or of one check under its evidence
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// List the checks and what each promises
    List,
    /// Say what a check promises, how it finds out, and how its control shows that it can fail
    Explain {
        /// A name from `list`
        name: String,
    },
    /// Check a run's folder against its manifest. Exits 0 if it is intact, 1 if not, 2 if it has none
    Verify {
        /// The folder that holds report.json
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

#[derive(Args)]
struct RunArguments {
    /// The checks to run. Only a run of them all can accept a build [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Also run each check's control: a sabotage that the check must notice
    #[arg(long)]
    controls: bool,
    /// Run the controls without the checks
    #[arg(long, conflicts_with = "controls")]
    only_controls: bool,
    /// The folder for the report and the evidence. It must not hold an earlier run [default: out/gate-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How many rigs run at once [default: two a processor, at most 8]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    inputs: subject::Arguments,
}

#[derive(Args)]
struct ChaosArguments {
    /// Fixes the workload and the schedule, but not the timing [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How long a schedule to make. Waiting for the pair to recover can make the run longer
    #[arg(long, value_name = "D", default_value = "60s", value_parser = ChaosSettings::parse_duration)]
    duration: Duration,
    /// The folder for the report and the evidence. It must not hold an earlier run [default: out/chaos-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,localdb_rig=info".into()))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();
    let outcome = match Command::parse() {
        Command::Run(arguments) => run(*arguments).await.map(Decision::exit_code),
        Command::Verify { folder } => manifest::verify(&folder)
            .and_then(|found| print(&found.to_string()).map(|_| u8::from(!found.problems.is_empty()))),
        Command::Chaos(arguments) => chaos(arguments).await.map(Decision::exit_code),
        Command::Judge { folder } => {
            review::of(&folder).and_then(|(text, decision)| print(&text).map(|_| decision.exit_code()))
        }
        Command::List => print(&catalogue::list()),
        Command::Explain { name } => {
            registry::find(&name).and_then(|check| print(&catalogue::explain(check)))
        }
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        eprintln!("localdb-gate: {}", localdb_rig::printable(&format!("{error:#}")));
        Decision::Inconclusive.exit_code()
    }))
}

fn print(text: &str) -> Result<u8> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}

async fn run(arguments: RunArguments) -> Result<Decision> {
    let mut checks = registry::select(&arguments.names)?;
    let subject = Subject::read(arguments.inputs)?;
    // A control needs nothing of the operator's.
    let lacks =
        |check: &Entry| check.needs().filter(|input| !arguments.only_controls && !subject.has(*input));
    if arguments.names.is_empty() {
        checks.retain(|check| lacks(check).is_none());
    } else if let Some((check, input)) = checks.iter().find_map(|check| Some((check, lacks(check)?))) {
        bail!("{} needs {} FILE", check.name, input.flag());
    }
    let modes = match (arguments.controls, arguments.only_controls) {
        (_, true) => vec![Mode::Control],
        (true, _) => vec![Mode::Check, Mode::Control],
        _ => vec![Mode::Check],
    };
    let folder = match &arguments.out {
        Some(named) => folder::claim(named)?,
        None => folder::create_under(Path::new("out"), "gate")?,
    };
    // A check spends most of its time waiting.
    let processors = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let jobs = arguments.jobs.map_or((2 * processors).min(8), NonZeroUsize::get);
    Run { checks, modes, subject, folder, jobs }.execute().await
}

async fn chaos(ChaosArguments { seed, duration, out }: ChaosArguments) -> Result<Decision> {
    let settings = ChaosSettings { seed: seed.unwrap_or_else(|| rand::random::<u32>().into()), duration };
    let folder =
        out.map_or_else(|| folder::create_under(Path::new("out"), "chaos"), |named| folder::claim(&named))?;
    print(&format!("{settings}\n"))?;
    Run {
        checks: vec![settings.into_check()],
        modes: vec![Mode::Check],
        subject: Subject::default(),
        folder,
        jobs: 1,
    }
    .execute()
    .await
}
