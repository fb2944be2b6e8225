use localdb_rig::historian::REJECTION;
use localdb_rig::{A1, A2, Behaviour, HISTORIAN, Plan, Result, Rig, alarm};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::Deliveries;
use crate::evidence::replica::{Copies, Replica};
use crate::scenario::traffic::{self, alarms};
use crate::scenario::{legacy, pair};
use crate::verdict::{Judgement, require};

const DIES: &str = "a rejected or unparsable event is a dead letter with its reason, on both nodes";
const RETRY_DELIVERS: &str = "a retry delivers the rejected event";
const STAYS_DEAD: &str = "the unparsable row stays dead, and nothing else does";

const POISON: &str = "poisoned";
const UNPARSABLE: &str = r#"{"AlarmId": "cut off in mid-"#;

pub struct PoisonEvent;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    poison: String,
    rejected: Copies,
    the_rest: Deliveries,
    retry_said: String,
    retried: Copies,
    in_the_end: Deliveries,
}

impl Check for PoisonEvent {
    const NAME: &str = "poison_event";
    const PROMISE: &str = "A rejected event becomes a dead letter with its reason, the rest flow, and a retry \
        delivers it. An unparsable row from a legacy file stays dead and blocks nothing.";
    const METHOD: &str = "site-a-1 migrates a legacy file whose first row is cut off, and the historian rejects one \
        event in the middle of a batch. Once the historian relents, `dead retry --all` is run on the standby. \
        Reads the dead letters from copies of both files.";
    const CONTROL: Control =
        Control { sabotage: "The historian goes on rejecting the event.", breaks: RETRY_DELIVERS };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, HISTORIAN]).unset_all("central").stopped(A1).stopped(A2)
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        rig.historian().behave(Behaviour::Reject { containing: POISON.into() }).await?;
        let mut accepted = vec![alarm("legacy", 0).to_string()];
        legacy::leave(&rig.node(A1), &[UNPARSABLE.into(), accepted[0].clone()]).await?;
        rig.start(pair::PAIR).await?;
        legacy::migrated(&rig.node(A1)).await?;
        let (primary, standby) = rig.primary_and_standby().await?;

        let (mut events, poison) = (alarms("pump", 20), alarm(POISON, 0));
        accepted.extend(events.iter().map(ToString::to_string));
        events.insert(10, poison.clone());
        traffic::give(&primary, &events).await?;
        traffic::all_drained(rig).await?;
        let rejected = pair::settled(rig).await?;
        let the_rest = Deliveries::of(rig, accepted.clone()).await?;

        if !mode.is_control() {
            rig.historian().heal().await?;
        }
        let retry = standby.cli(&["dead", "retry", "--all"]).await?;
        traffic::drained(&standby).await?;
        let retried = pair::settled(rig).await?;
        accepted.push(poison.to_string());
        let in_the_end = Deliveries::of(rig, accepted).await?;
        let retry_said = format!("{}{}", retry.stdout, retry.stderr);
        Ok(Evidence { poison: poison.to_string(), rejected, the_rest, retry_said, retried, in_the_end })
    }

    fn judge(
        Evidence { poison, rejected, the_rest, retry_said, retried, in_the_end }: &Evidence,
    ) -> Judgement {
        the_rest.all_arrived_once()?;
        for copy in &rejected.0 {
            for (payload, words) in [(poison.as_str(), REJECTION), (UNPARSABLE, "")] {
                let cause = cause_of_death(copy, payload);
                require!(
                    cause.is_some_and(|cause| cause.contains(words)),
                    DIES,
                    "{} has {cause:?} for {payload}",
                    copy.node
                );
            }
        }
        let delivered = in_the_end.counts().contains_key(poison.as_str());
        require!(delivered, RETRY_DELIVERS, "it never arrived; the command said: {}", retry_said.trim());
        in_the_end.all_arrived_once()?;
        for copy in &retried.0 {
            let dead: Vec<_> = copy.dead_letters().iter().map(|letter| letter.payload.as_str()).collect();
            require!(dead == [UNPARSABLE], STAYS_DEAD, "the dead letters of {} are {dead:?}", copy.node);
        }
        Ok(format!(
            "{} flowed past 2 dead letters; the one that died of {:?} arrived on retry",
            the_rest.accepted.len(),
            cause_of_death(&rejected.0[0], poison).unwrap_or_default()
        ))
    }
}

fn cause_of_death<'a>(copy: &'a Replica, payload: &str) -> Option<&'a str> {
    let letter = copy.dead_letters().into_iter().find(|letter| letter.payload == payload)?;
    letter.last_error.as_deref().filter(|reason| !reason.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{copies, deliveries, payloads};
    use crate::evidence::replica::BufferedAlarm;
    use crate::verdict::broken;

    fn dead(payloads: &[&str], reason: &str) -> Copies {
        let letter = |payload: &&str| BufferedAlarm {
            payload: (*payload).into(),
            dead: true,
            last_error: Some(reason.into()),
        };
        Copies(copies(&[]).0.map(|copy| Replica { alarms: payloads.iter().map(letter).collect(), ..copy }))
    }

    fn judge(reason: &str, dead_after_retry: &[&str]) -> Judgement {
        let poison = payloads(&[2]).remove(0);
        PoisonEvent::judge(&Evidence {
            rejected: dead(&[&poison, UNPARSABLE], reason),
            poison,
            the_rest: deliveries(&[1], &[1]),
            retry_said: String::new(),
            retried: dead(dead_after_retry, reason),
            in_the_end: deliveries(&[1, 2], &[1, 2]),
        })
    }

    #[test]
    fn a_dead_letter_needs_a_reason_and_the_unparsable_row_may_not_vanish() {
        assert!(judge(REJECTION, &[UNPARSABLE]).is_ok());
        assert_eq!(broken(judge("error", &[UNPARSABLE])), DIES);
        assert_eq!(broken(judge(REJECTION, &[])), STAYS_DEAD);
    }
}
