use localdb_rig::{A1, A2, HISTORIAN, Plan, Published, Result, Rig, SQL, Status};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::boot::Boot;
use crate::evidence::deliveries::Deliveries;
use crate::evidence::replica::Copies;
use crate::scenario::pair::{self, PAIR};
use crate::scenario::sabotage;
use crate::scenario::traffic::{self, SMALL, alarms};
use crate::verdict::{Judgement, require};

const REPORTED: &str = "both nodes report the skew while it lasts, and no longer";
const NO_ROLLBACK: &str = "both nodes boot the deployment that was published last";
const FAR_SECONDS: i64 = 400 * 24 * 60 * 60;
const TOLERANCE_SECONDS: i64 = 30;

pub struct ClockSkew;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    readings: Vec<Reading>,
    latest: Published,
    copies: Copies,
    deliveries: Deliveries,
    boots: Vec<Boot>,
}

/// What one node said while its peer's clock was this far ahead of its own.
#[derive(Debug, Serialize, Deserialize)]
struct Reading {
    true_seconds: i64,
    reported_ms: Option<i64>,
    degraded_by_it: bool,
}

impl Reading {
    fn of(status: &Status, true_seconds: i64) -> Self {
        Self {
            true_seconds,
            reported_ms: status.sync.clock_skew_ms,
            degraded_by_it: status.health.has("clock_skew"),
        }
    }

    fn is_right(&self) -> bool {
        self.reported_ms.is_some_and(|ms| (ms / 1000 - self.true_seconds).abs() < TOLERANCE_SECONDS)
            && self.degraded_by_it == (self.true_seconds != 0)
    }
}

impl Check for ClockSkew {
    const NAME: &str = "clock_skew";
    const PROMISE: &str =
        "A clock that is far ahead or behind loses nothing, rolls no deployment back, and is reported.";
    const METHOD: &str = "Sets the clock of site-a-1 400 days ahead, then 400 days behind, then right. At each wrong \
        time it caches a deployment and both nodes take alarms, which wait until the end and must arrive in order. \
        Then both nodes restart without central, where the newer deployment bears the older time.";
    const CONTROL: Control = Control {
        sabotage: "The newer deployment is damaged in the file of site-a-2, which falls back to the older.",
        breaks: NO_ROLLBACK,
    };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, SQL, HISTORIAN])
            .unset(A2, "central.url")
            .set_all("local_db.tombstone_retention", "1s")
            .stopped(A1)
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        traffic::hold_deliveries(rig).await?;
        let (mut readings, mut accepted) = (Vec::new(), Vec::new());
        let mut work_at = async |skew_seconds| {
            readings.extend(set_clock(rig, skew_seconds).await?);
            for node in rig.nodes() {
                accepted.extend(traffic::give(&node, &alarms(node.name(), 20)).await?);
            }
            traffic::deploy(rig, A1, SMALL).await
        };
        work_at(FAR_SECONDS).await?;
        let latest = work_at(-FAR_SECONDS).await?;
        readings.extend(set_clock(rig, 0).await?);

        pair::settled(rig).await?;
        rig.historian().heal().await?;
        traffic::all_drained(rig).await?;
        let copies = pair::settled(rig).await?;

        rig.stop([A1, A2, SQL]).await?;
        if mode.is_control() {
            sabotage::damage_chunk(&rig.node(A2), &latest).await?;
        }
        rig.start(PAIR).await?;
        let boots = vec![Boot::of(&rig.node(A1)).await?, Boot::of(&rig.node(A2)).await?];
        Ok(Evidence { readings, latest, copies, deliveries: Deliveries::of(rig, accepted).await?, boots })
    }

    fn judge(Evidence { readings, latest, copies, deliveries, boots }: &Evidence) -> Judgement {
        for reading in readings {
            require!(reading.is_right(), REPORTED, "{reading:?}");
        }
        deliveries.all_arrived_once()?;
        deliveries.arrived_in_order()?;
        copies.are_identical()?;
        boots.iter().try_for_each(|boot| boot.runs(latest, "running_from_cache", NO_ROLLBACK))?;
        Ok(format!(
            "400 days each way were reported; {} alarms arrived once and in order; both booted the later deployment",
            deliveries.accepted.len()
        ))
    }
}

/// Steps the clock of site-a-1, and returns what each node makes of it.
async fn set_clock(rig: &Rig, seconds: i64) -> Result<Vec<Reading>> {
    rig.node(A1).skew_clock(seconds).await?;
    rig.start([A1]).await?;
    let mut readings = Vec::new();
    for (node, peer_ahead) in [(A1, -seconds), (A2, seconds)] {
        let noticed = |status: &Status| Reading::of(status, peer_ahead).is_right();
        readings
            .push(Reading::of(&rig.node(node).wait_until("it reports the skew", noticed).await?, peer_ahead));
    }
    Ok(readings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_needs_the_right_sign_and_health_to_match() {
        let is_right = |true_seconds, reported_ms, degraded_by_it| {
            Reading { true_seconds, reported_ms, degraded_by_it }.is_right()
        };
        assert!(is_right(600, Some(599_000), true));
        assert!(is_right(0, Some(12), false));
        assert!(!is_right(600, Some(-600_000), true));
        assert!(!is_right(600, Some(600_000), false));
        assert!(!is_right(0, Some(12), true));
        assert!(!is_right(0, None, false));
    }
}
