use localdb_rig::{
    A1, A2, Artifact, Behaviour, HISTORIAN, Intake, MIB, Node, PATIENCE, Plan, Result, Rig, wait_until,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::{ALL_ARRIVE, Deliveries};
use crate::evidence::replica::Copies;
use crate::scenario::pair;
use crate::scenario::traffic::{self, alarms};
use crate::verdict::{Judgement, premise, require};

const SAYS_SO: &str = "intake refuses with 507 disk_full, and health says so";
const LEAVES_ROOM: &str = "intake refuses while the drain still has room";
const GIVES_BACK: &str = "the file gives its space back once the backlog has drained";

const DISK_BYTES: u64 = 24 * MIB as u64;
const BATCH_EVENTS: u64 = 40;
const COMMENT_BYTES: usize = 8 << 10;

pub struct DiskFull;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    by_backlog: Refusal,
    free_bytes_after_drain: u64,
    by_another_program: Refusal,
    deliveries: Deliveries,
    copies: Copies,
}

#[derive(Serialize, Deserialize)]
struct Refusal {
    answer: Intake,
    health_says_so: bool,
    free_bytes: u64,
}

impl Check for DiskFull {
    const NAME: &str = "disk_full";
    const PROMISE: &str = "On a full disk intake refuses while the drain can still work, every accepted alarm \
        arrives, the node recovers by itself, and its file gives the space back.";
    const METHOD: &str = "With deliveries held, gives site-a-1 large alarms until its disk of 24 MiB makes it refuse. \
        The historian returns, and with no other help the backlog must drain, the space return and intake resume. \
        Then another program takes the disk's last byte for a while. The node is never restarted.";
    const CONTROL: Control =
        Control { sabotage: "The historian acknowledges the backlog and forgets it.", breaks: ALL_ARRIVE };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, HISTORIAN])
            .unset_all("central")
            .small_disk(A1, DISK_BYTES)
            .set(A1, "redundancy.preferred", true)
            .set(A2, "redundancy.preferred", false)
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let (node, historian) = (rig.node(A1), rig.historian());
        rig.primary_and_standby().await?;
        traffic::hold_deliveries(rig).await?;
        let mut accepted = Vec::new();
        let by_backlog = feed_until_refused(&node, &mut accepted).await?;

        historian.behave(if mode.is_control() { Behaviour::AckAndForget } else { Behaviour::Normal }).await?;
        node.wait_until("the backlog has drained", |status| status.alarms.pending == 0).await?;
        let free = || node.disk_free_bytes();
        let free_bytes_after_drain = wait_until(GIVES_BACK, PATIENCE, free, |free| is_roomy(*free)).await?;

        traffic::hold_deliveries(rig).await?;
        accepted.extend(traffic::give(&node, &alarms("valve", 20)).await?);
        node.fill_disk(0).await?;
        let by_another_program = feed_until_refused(&node, &mut accepted).await?;
        node.free_disk().await?;
        historian.heal().await?;
        accepted.extend(traffic::give(&node, &alarms("boiler", 20)).await?);
        node.wait_until("health has forgotten the full disk", |status| !status.health.has("disk_full"))
            .await?;
        traffic::all_drained(rig).await?;

        let mut deliveries = Deliveries::of(rig, accepted).await?;
        let arrived = deliveries.arrived.iter_mut().map(|delivery| &mut delivery.payload);
        deliveries.accepted.iter_mut().chain(arrived).for_each(abridge);
        let copies = pair::settled(rig).await?;
        Ok(Evidence { by_backlog, free_bytes_after_drain, by_another_program, deliveries, copies })
    }

    fn judge(evidence: &Evidence) -> Judgement {
        let Evidence { by_backlog, free_bytes_after_drain: after, by_another_program, deliveries, copies } =
            evidence;
        by_backlog.is_honest()?;
        by_another_program.is_honest()?;
        let left = by_backlog.free_bytes;
        require!(left >= MIB as u64, LEAVES_ROOM, "only {left} bytes were free");
        premise!(left < DISK_BYTES / 2, "it refused with {left} bytes free, so there was no large backlog");
        require!(is_roomy(*after), GIVES_BACK, "only {after} bytes are free");
        deliveries.all_arrived_once()?;
        copies.are_identical()?;
        Ok(format!(
            "refused with {} KiB free; all {} accepted alarms arrived once; {} of {} KiB free afterwards",
            left >> 10,
            deliveries.accepted.len(),
            after >> 10,
            DISK_BYTES >> 10
        ))
    }
}

impl Refusal {
    fn is_honest(&self) -> Judgement<()> {
        let names_it =
            matches!(&self.answer, Intake::Refused { status: 507, body } if body.contains("disk_full"));
        require!(names_it, SAYS_SO, "it answered {:.200}", format!("{:?}", self.answer));
        require!(self.health_says_so, SAYS_SO, "health has no disk_full");
        Ok(())
    }
}

fn is_roomy(free_bytes: u64) -> bool {
    free_bytes >= DISK_BYTES / 4 * 3
}

/// Gives up, with the last acceptance as its answer, once it has sent more than the disk can hold.
async fn feed_until_refused(node: &Node, accepted: &mut Vec<String>) -> Result<Refusal> {
    let mut sent_bytes = 0;
    let answer = loop {
        let mut events = alarms("pump", BATCH_EVENTS);
        events.iter_mut().for_each(|event| event["Comment"] = "x".repeat(COMMENT_BYTES).into());
        let answer = node.send_alarms(&events).await?;
        sent_bytes += BATCH_EVENTS * COMMENT_BYTES as u64;
        if !matches!(answer, Intake::Accepted(_)) || sent_bytes > DISK_BYTES {
            break answer;
        }
        accepted.extend(events.iter().map(Value::to_string));
    };
    let health_says_so = node.health().await?.has("disk_full");
    Ok(Refusal { answer, health_says_so, free_bytes: node.disk_free_bytes().await? })
}

/// Keeps the evidence small. The hash still tells any altered byte.
fn abridge(payload: &mut String) {
    let event: Value = serde_json::from_str(payload).unwrap_or_default();
    let sha256 = Artifact::from(std::mem::take(payload).into_bytes()).sha256();
    *payload =
        json!({"AlarmId": event["AlarmId"], "Sequence": event["Sequence"], "sha256": sha256}).to_string();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{copies, deliveries};
    use crate::verdict::{broken, is_inconclusive};

    fn judge(status: u16, free_mib_when_refused: u64, free_mib_after: u64) -> Judgement {
        let refusal = |free_mib: u64| Refusal {
            answer: Intake::Refused { status, body: "disk_full".into() },
            health_says_so: true,
            free_bytes: free_mib << 20,
        };
        DiskFull::judge(&Evidence {
            by_backlog: refusal(free_mib_when_refused),
            free_bytes_after_drain: free_mib_after << 20,
            by_another_program: refusal(0),
            deliveries: deliveries(&[1], &[1]),
            copies: copies(&[1]),
        })
    }

    #[test]
    fn the_refusal_is_named_and_timely_and_the_space_returns() {
        assert!(judge(507, 6, 22).is_ok());
        assert_eq!(broken(judge(500, 6, 22)), SAYS_SO);
        assert_eq!(broken(judge(507, 0, 22)), LEAVES_ROOM);
        assert_eq!(broken(judge(507, 6, 7)), GIVES_BACK);
        assert!(is_inconclusive(judge(507, 20, 22)));
    }
}
