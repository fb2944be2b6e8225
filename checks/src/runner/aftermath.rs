//! The judges that follow every trial, whatever it was about.

use std::time::Duration;

use futures::future::try_join_all;
use localdb_rig::{Node, Result, Rig, Service};
use serde::{Deserialize, Serialize};

use super::exhibits::Exhibits;
use crate::evidence::logs::LogScan;
use crate::report::timeline;
use crate::verdict::{Finding, Judgement, Verdict, require};

pub(super) const AFTERMATH_FILE: &str = "aftermath.json";

const SOUND_FILE: &str = "every database file passes integrity_check";
const STAYS_UP: &str = "no node ends unless the rig ended it";

const DEFAULT_FAILOVER_AFTER: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Aftermath {
    logs: Vec<LogScan>,
    integrity: Vec<(Service, String)>,
    unbidden_exits: Vec<(Service, i64)>,
    disks_were_spared: bool,
    /// How long copying a file paused a node, if that was long enough to move the Primary.
    overlong_freeze: Option<Duration>,
}

impl Aftermath {
    /// Saves the history, and each node's log, file, status and metrics.
    pub async fn collect(rig: &Rig, exhibits: &Exhibits<'_>) -> Result<Self> {
        let logs = keep_logs(rig, exhibits).await?;
        let nodes = rig.nodes();
        let mut unbidden_exits = Vec::new();
        for node in &nodes {
            unbidden_exits.extend(node.unbidden_exit().await?.map(|code| (node.service(), code)));
        }
        let overlong_freeze = Some(rig.longest_freeze())
            .filter(|freeze| nodes.iter().any(|node| *freeze > failover_after(node) / 2));
        let integrity = try_join_all(nodes.iter().map(|node| keep_state(rig, node, exhibits))).await?;
        let aftermath = Self {
            logs,
            integrity,
            unbidden_exits,
            disks_were_spared: !rig.has_hurt_a_disk(),
            overlong_freeze,
        };
        exhibits.save_json(AFTERMATH_FILE, &aftermath)?;
        Ok(aftermath)
    }

    /// The verdict of a trial, from what its own judge found.
    pub fn weigh(&self, own: Finding, may_inject_io_errors: bool) -> Finding {
        let own = match self.overlong_freeze {
            Some(freeze) if own.verdict == Verdict::Fail => Finding {
                verdict: Verdict::Inconclusive,
                broken: None,
                observed: format!(
                    "the rig paused a node for up to {freeze:.1?} to copy its file, which may be the cause of this, \
                     so run it again on a less busy machine: {own}"
                ),
            },
            _ => own,
        };
        own.and(self.judge(may_inject_io_errors))
    }

    pub fn excuses_io_errors(&self, may_inject_io_errors: bool) -> bool {
        may_inject_io_errors && !self.disks_were_spared
    }

    fn judge(&self, may_inject_io_errors: bool) -> Judgement<()> {
        let exits = &self.unbidden_exits;
        require!(exits.is_empty(), STAYS_UP, "{} exited with code {}", exits[0].0, exits[0].1);
        for (node, result) in &self.integrity {
            require!(result == "ok", SOUND_FILE, "{node}: {result}");
        }
        for log in &self.logs {
            log.has_no_panic_or_secret()?;
            if !self.excuses_io_errors(may_inject_io_errors) {
                log.has_no_io_error()?;
            }
        }
        Ok(())
    }
}

fn failover_after(node: &Node) -> Duration {
    let setting = node.setting("redundancy.failover_after");
    setting
        .and_then(|value| humantime::parse_duration(value.as_str()?).ok())
        .unwrap_or(DEFAULT_FAILOVER_AFTER)
}

/// Saves the rig's history and each node's log, which even a rig that did not come up has.
pub async fn keep_logs(rig: &Rig, exhibits: &Exhibits<'_>) -> Result<Vec<LogScan>> {
    exhibits.save_json(timeline::HISTORY_FILE, &rig.history())?;
    try_join_all(rig.nodes().iter().map(|node| keep_log(rig, node, exhibits))).await
}

async fn keep_log(rig: &Rig, node: &Node, exhibits: &Exhibits<'_>) -> Result<LogScan> {
    let log = node.logs().await?;
    exhibits.save_text(&format!("{}.log", node.name()), &log)?;
    Ok(LogScan::of(node.service(), &log, &rig.secrets()))
}

async fn keep_state(rig: &Rig, node: &Node, exhibits: &Exhibits<'_>) -> Result<(Service, String)> {
    let name = node.name();
    if node.is_running().await? {
        for (route, file) in [("/v1/status", "status.json"), ("/metrics", "metrics.txt")] {
            exhibits.save_text(&format!("{name}.{file}"), &node.get(route).await?.body)?;
        }
    }
    let sample = node.sample().await?;
    let integrity = sample.integrity()?;
    // Evidence is passed on, and an operator's artifact or alarms may be confidential.
    let inputs = rig.inputs();
    if inputs.artifact.is_none() && inputs.legacy_files.is_none() {
        exhibits.save(&format!("{name}.db"), |path| Ok(sample.save(path)?))?;
    }
    Ok((node.service(), integrity))
}

#[cfg(test)]
mod tests {
    use localdb_rig::A1;

    use super::*;
    use crate::evidence::logs::{NO_IO_ERROR, NO_PANIC};
    use crate::verdict::broken;

    fn aftermath(log: &str, integrity: &str) -> Aftermath {
        Aftermath {
            logs: vec![LogScan::of(A1, log, &[])],
            integrity: vec![(A1, integrity.into())],
            unbidden_exits: Vec::new(),
            disks_were_spared: false,
            overlong_freeze: None,
        }
    }

    #[test]
    fn a_node_that_ended_by_itself_fails_any_check() {
        let crashed = Aftermath { unbidden_exits: vec![(A1, 139)], ..aftermath("started", "ok") };
        assert_eq!(broken(crashed.judge(true)), STAYS_UP);
    }

    #[test]
    fn a_long_freeze_casts_doubt_on_a_checks_own_failure_and_on_nothing_else() {
        let verdict = |own: Judgement, log| {
            let frozen = Aftermath { overlong_freeze: Some(Duration::from_secs(4)), ..aftermath(log, "ok") };
            frozen.weigh(own.into(), false).verdict
        };
        let failure =
            || Err(crate::verdict::Objection::Broken { clause: "one Primary", observed: "two".into() });
        assert_eq!(verdict(Ok("fine".into()), "started"), Verdict::Pass);
        assert_eq!(verdict(failure(), "started"), Verdict::Inconclusive);
        assert_eq!(verdict(failure(), "panicked"), Verdict::Fail);
    }

    #[test]
    fn an_io_error_is_not_excused_if_no_disk_was_hurt() {
        let spared = Aftermath { disks_were_spared: true, ..aftermath("disk I/O error", "ok") };
        assert_eq!(broken(spared.judge(true)), NO_IO_ERROR);
    }

    #[test]
    fn a_damaged_file_fails_any_check() {
        assert_eq!(aftermath("started", "ok").judge(false), Ok(()));
        assert_eq!(broken(aftermath("started", "page 7 is never used").judge(false)), SOUND_FILE);
    }

    #[test]
    fn declaring_io_errors_excuses_those_and_nothing_else() {
        assert_eq!(broken(aftermath("disk I/O error", "ok").judge(false)), NO_IO_ERROR);
        assert_eq!(aftermath("disk I/O error", "ok").judge(true), Ok(()));
        assert_eq!(broken(aftermath("thread 'main' panicked at a.rs", "ok").judge(true)), NO_PANIC);
    }
}
