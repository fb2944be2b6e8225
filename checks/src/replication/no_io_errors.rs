use localdb_rig::{A1, A2, Artifact, HISTORIAN, MIB, Plan, Result, Rig, SITE_A, SQL};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::logs::{LogScan, NO_IO_ERROR};
use crate::evidence::replica::Copies;
use crate::scenario::{pair, traffic};
use crate::verdict::Judgement;

pub struct NoIoErrors;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    copies: Copies,
    logs: Vec<LogScan>,
}

impl Check for NoIoErrors {
    const NAME: &str = "no_io_errors";
    const PROMISE: &str = "After load and restarts, no log has `disk I/O error` or `SQLITE_IOERR`.";
    const METHOD: &str = "Publishes deployments and sends alarms, which both nodes store and replicate. While they \
        are at work on them, a node is stopped or killed, each node in each way. Then reads both streams of both \
        logs from the first start on.";
    const CONTROL: Control = Control {
        sabotage: "A file size limit makes the writes of site-a-1 fail with a real I/O error.",
        breaks: NO_IO_ERROR,
    };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, SQL, HISTORIAN])
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let central = rig.central();
        let publish = || central.publish(SITE_A, Artifact::random(MIB));
        if mode.is_control() {
            rig.node(A1).break_io().await?;
            publish().await?;
            rig.node(A1).wait_until_logged("disk I/O error").await?;
            rig.node(A1).mend_io().await?;
        }
        for node in rig.nodes() {
            let load = async |name: &str| {
                publish().await?;
                traffic::give(&node, &traffic::alarms(&format!("{name}-at-{}", node.name()), 100)).await
            };
            load("pump").await?;
            node.restart().await?;
            load("valve").await?;
            node.kill().await?;
            node.start().await?;
        }
        let last = traffic::deploy(rig, A1, MIB).await?;
        rig.node(A2).wait_until_running(&last).await?;
        traffic::all_drained(rig).await?;
        let copies = pair::settled(rig).await?;

        let mut logs = Vec::new();
        for node in rig.nodes() {
            logs.push(LogScan::of(node.service(), &node.logs().await?, &rig.secrets()));
        }
        Ok(Evidence { copies, logs })
    }

    fn judge(Evidence { copies, logs }: &Evidence) -> Judgement {
        logs.iter().try_for_each(LogScan::has_no_io_error)?;
        copies.are_identical()?;
        let lines: usize = logs.iter().map(|log| log.lines).sum();
        Ok(format!("none in {lines} log lines, over 5 deployments, 400 alarms, 2 stops and 2 kills"))
    }

    fn injects_io_errors(mode: Mode) -> bool {
        mode.is_control()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::copies;
    use crate::verdict::is_inconclusive;

    #[test]
    fn clean_logs_of_nodes_that_wrote_nothing_prove_nothing() {
        let judge =
            |copies| NoIoErrors::judge(&Evidence { copies, logs: vec![LogScan::of(A1, "started", &[])] });
        assert!(judge(copies(&[1])).is_ok());
        assert!(is_inconclusive(judge(copies(&[]))));
    }
}
