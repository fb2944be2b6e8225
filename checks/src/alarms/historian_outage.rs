use std::collections::BTreeSet;

use localdb_rig::{A1, A2, Behaviour, HISTORIAN, Plan, Result, Rig};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::Deliveries;
use crate::scenario::traffic::{self, alarms};
use crate::verdict::{Judgement, premise, require};

const NOTHING_DIES: &str = "an outage makes no dead letter";

const MAX_ATTEMPTS: usize = 2;

pub struct HistorianOutage;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    /// How the historian failed each send.
    failures: Vec<String>,
    dead_letters: usize,
    deliveries: Deliveries,
}

impl Check for HistorianOutage {
    const NAME: &str = "historian_outage";
    const PROMISE: &str = "With `max_attempts: 2`, after more failed sends than that, of different kinds, everything \
        arrives and nothing is dead.";
    const METHOD: &str = "The historian drops the connection, then refuses the key, then answers short, each for at \
        least one send, and then recovers. Compares its record with what was sent, and looks for dead letters in \
        both files.";
    const CONTROL: Control =
        Control { sabotage: "The historian comes back rejecting one alarm for good.", breaks: NOTHING_DIES };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, HISTORIAN])
            .unset_all("central")
            .set_all("alarm_historian.max_attempts", MAX_ATTEMPTS)
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let (primary, _) = rig.primary_and_standby().await?;
        let historian = rig.historian();
        historian.down().await?;
        let accepted = traffic::give(&primary, &alarms("pump", 50)).await?;
        primary.wait_until("a send has failed", |status| status.alarms.last_error.is_some()).await?;
        for outage in [Behaviour::RefuseKey, Behaviour::AnswerShort] {
            historian.behave(outage).await?;
            historian.wait_until_bitten(1).await?;
        }
        let calls = historian.calls().await?;
        let failures = calls.into_iter().filter(|call| call.bitten).map(|call| call.answer).collect();

        match mode {
            Mode::Check => historian.heal().await?,
            Mode::Control => historian.behave(Behaviour::Reject { containing: "pump-3".into() }).await?,
        }
        let dead_letters =
            traffic::all_drained(rig).await?.iter().map(|copy| copy.dead_letters().len()).max();
        let deliveries = Deliveries::of(rig, accepted).await?;
        Ok(Evidence { failures, dead_letters: dead_letters.unwrap_or_default(), deliveries })
    }

    fn judge(Evidence { failures, dead_letters, deliveries }: &Evidence) -> Judgement {
        let kinds: BTreeSet<_> = failures.iter().map(String::as_str).collect();
        premise!(kinds.len() > MAX_ATTEMPTS, "the sends failed in too few ways: {kinds:?}");
        require!(*dead_letters == 0, NOTHING_DIES, "{dead_letters} alarms are dead");
        deliveries.all_arrived_once()?;
        deliveries.arrived_in_order()?;
        Ok(format!(
            "{} failed sends ({}); then all {} arrived, none dead",
            failures.len(),
            Vec::from_iter(kinds).join(", "),
            deliveries.accepted.len()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::deliveries;
    use crate::verdict::is_inconclusive;

    #[test]
    fn an_outage_that_could_not_have_spent_the_attempts_proves_nothing() {
        let judge = |failures: &[&str]| {
            let failures = failures.iter().map(|&kind| kind.into()).collect();
            HistorianOutage::judge(&Evidence {
                failures,
                dead_letters: 0,
                deliveries: deliveries(&[1], &[1]),
            })
        };
        assert!(judge(&["down", "refused key", "short"]).is_ok());
        assert!(is_inconclusive(judge(&["down", "down", "short"])));
    }
}
