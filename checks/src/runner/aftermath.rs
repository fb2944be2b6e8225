//! The judges that follow every trial, whatever it was about.

use futures::future::try_join_all;
use localdb_rig::{Node, Result, Rig, Service};
use serde::{Deserialize, Serialize};

use super::exhibits::Exhibits;
use crate::evidence::logs::LogScan;
use crate::report::timeline;
use crate::verdict::{Judgement, require};

const SOUND_FILE: &str = "every database file passes integrity_check";

#[derive(Serialize, Deserialize)]
pub struct Aftermath {
    logs: Vec<LogScan>,
    integrity: Vec<(Service, String)>,
}

impl Aftermath {
    /// Saves the history, and each node's log, file, status and metrics.
    pub async fn collect(rig: &Rig, exhibits: &Exhibits<'_>) -> Result<Self> {
        exhibits.save_json(timeline::HISTORY_FILE, &rig.history())?;
        let nodes = rig.nodes();
        let logs = try_join_all(nodes.iter().map(|node| keep_log(rig, node, exhibits))).await?;
        let integrity = try_join_all(nodes.iter().map(|node| keep_state(rig, node, exhibits))).await?;
        let aftermath = Self { logs, integrity };
        exhibits.save_json("aftermath.json", &aftermath)?;
        Ok(aftermath)
    }

    pub fn judge(&self, io_errors_were_injected: bool) -> Judgement<()> {
        for (node, result) in &self.integrity {
            require!(result == "ok", SOUND_FILE, "{node}: {result}");
        }
        for log in &self.logs {
            log.has_no_panic_or_secret()?;
            if !io_errors_were_injected {
                log.has_no_io_error()?;
            }
        }
        Ok(())
    }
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
        Aftermath { logs: vec![LogScan::of(A1, log, &[])], integrity: vec![(A1, integrity.into())] }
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
