//! Tries a proposed configuration on the real host, and changes nothing.
//!
//! Everything that needs the database works on a copy in the temporary folder.

mod host;
mod peer;
mod ports;
mod services;
mod stand_in;

use std::time::Duration;

use serde::Serialize;

use self::stand_in::StandIn;
use crate::config::Config;
use crate::task::blocking;

/// In order of gravity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Go,
    NotProven,
    NoGo,
}

#[derive(Debug, Serialize)]
pub struct Line {
    pub check: &'static str,
    pub verdict: Verdict,
    pub detail: String,
}

#[derive(Debug, Serialize)]
pub struct Report {
    /// The gravest of the lines.
    pub verdict: Verdict,
    pub lines: Vec<Line>,
}

/// How to meet the other host.
#[derive(Clone, Copy)]
pub enum Meeting {
    Dial,
    Listen { wait: Duration },
}

/// A line without its name.
type Finding = (Verdict, String);

pub async fn run(config: &Config, meeting: Meeting) -> anyhow::Result<Report> {
    anyhow::ensure!(config.node.is_driver(), "this node has no database or peer: node.roles lacks driver");
    let problems = config.problems();
    let configuration =
        go_if(problems.is_empty(), format!("{} is valid", config.file.display()), problems.join("; "));
    let (free_space, file_system) = (host::free_space(config), host::file_system(config));
    let ports = ports::check(config);
    let stand_in = blocking({
        let config = config.clone();
        move || StandIn::new(&config)
    })
    .await?;
    let (central, historian, peer) = tokio::join!(
        services::central(config),
        services::historian(config),
        peer::check(config, &stand_in, meeting)
    );
    stand_in.db.close();

    let local = [
        ("configuration", configuration),
        ("database", stand_in.database),
        ("free_space", free_space),
        ("file_system", file_system),
        ("ports", ports),
        ("cached_artifact", stand_in.cached_artifact),
        ("central", central),
        ("historian", historian),
    ];
    let line = |(check, (verdict, detail))| Line { check, verdict, detail };
    let lines: Vec<_> = local.into_iter().chain(peer).map(line).collect();
    Ok(Report { verdict: lines.iter().fold(Verdict::Go, |gravest, line| gravest.max(line.verdict)), lines })
}

fn go_if(condition: bool, go: String, no_go: String) -> Finding {
    if condition { (Verdict::Go, go) } else { (Verdict::NoGo, no_go) }
}
