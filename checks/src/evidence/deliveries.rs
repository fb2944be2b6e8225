//! What the nodes accepted, against what the historian recorded. An alarm is known by the bytes that
//! were sent, so nothing here rests on a node's ids or counts.

use std::collections::{BTreeMap, BTreeSet};

use localdb_rig::{Delivery, Result, Rig, Service};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::verdict::{Judgement, premise, require};

pub const ALL_ARRIVE: &str = "every accepted alarm arrives";
const UNALTERED: &str = "nothing arrives but accepted alarms, byte for byte";
pub const ONCE: &str = "no alarm arrives twice";
const IN_ORDER: &str = "the events of one alarm arrive in order";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Deliveries {
    /// Payloads, in the order in which they were accepted.
    pub accepted: Vec<String>,
    pub arrived: Vec<Delivery>,
}

impl Deliveries {
    pub async fn of(rig: &Rig, accepted: Vec<String>) -> Result<Self> {
        Ok(Self { accepted, arrived: rig.historian().deliveries().await? })
    }

    pub fn payloads_from(&self, node: Service) -> Vec<&str> {
        let sent = self.arrived.iter().filter(|delivery| delivery.sender == node.name());
        sent.map(|delivery| delivery.payload.as_str()).collect()
    }

    /// How often each payload arrived.
    pub fn counts(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        for delivery in &self.arrived {
            *counts.entry(delivery.payload.as_str()).or_default() += 1;
        }
        counts
    }

    pub fn all_arrived(&self) -> Judgement<()> {
        premise!(!self.accepted.is_empty(), "no alarm was accepted");
        let accepted: BTreeSet<_> = self.accepted.iter().map(String::as_str).collect();
        let arrived: BTreeSet<_> = self.counts().into_keys().collect();
        let lost: Vec<_> = accepted.difference(&arrived).collect();
        require!(
            lost.is_empty(),
            ALL_ARRIVE,
            "{} of {} never arrived, such as {}",
            lost.len(),
            accepted.len(),
            label(lost[0])
        );
        let strange: Vec<_> = arrived.difference(&accepted).collect();
        require!(strange.is_empty(), UNALTERED, "{} others arrived, such as {}", strange.len(), strange[0]);
        Ok(())
    }

    pub fn all_arrived_once(&self) -> Judgement<()> {
        self.all_arrived()?;
        let repeated: Vec<_> = self.counts().into_iter().filter(|(_, count)| *count > 1).collect();
        require!(
            repeated.is_empty(),
            ONCE,
            "{} arrived more than once, such as {}",
            repeated.len(),
            label(repeated[0].0)
        );
        Ok(())
    }

    pub fn arrived_in_order(&self) -> Judgement<()> {
        let places: BTreeMap<_, _> = self.accepted.iter().zip(0_usize..).collect();
        let mut latest = BTreeMap::new();
        for Delivery { payload, .. } in &self.arrived {
            let place = places.get(payload);
            let previous = latest.insert(field(payload, "AlarmId"), place).flatten();
            require!(
                previous <= place,
                IN_ORDER,
                "{} arrived after a later event of its alarm",
                label(payload)
            );
        }
        Ok(())
    }
}

/// A short name for an event in a message.
pub fn label(payload: &str) -> String {
    format!("{} event {}", field(payload, "AlarmId"), field(payload, "Sequence"))
}

fn field(payload: &str, name: &str) -> String {
    serde_json::from_str::<Value>(payload).unwrap_or_default()[name].to_string()
}

#[cfg(test)]
mod tests {
    use localdb_rig::A1;

    use super::*;
    use crate::evidence::examples::{arrivals, deliveries, payloads};
    use crate::verdict::{broken, is_inconclusive};

    #[test]
    fn losses_strangers_and_repeats_each_break_their_own_clause() {
        assert_eq!(deliveries(&[1, 2], &[1, 2]).all_arrived_once(), Ok(()));
        assert_eq!(broken(deliveries(&[1, 2], &[1, 1]).all_arrived_once()), ALL_ARRIVE);
        assert_eq!(broken(deliveries(&[1, 2], &[1, 2, 3]).all_arrived_once()), UNALTERED);
        assert_eq!(broken(deliveries(&[1, 2], &[1, 2, 1]).all_arrived_once()), ONCE);
    }

    #[test]
    fn no_traffic_proves_nothing() {
        assert!(is_inconclusive(deliveries(&[], &[]).all_arrived_once()));
    }

    #[test]
    fn order_is_promised_within_an_alarm_only() {
        assert_eq!(broken(deliveries(&[1, 2], &[2, 1]).arrived_in_order()), IN_ORDER);

        let other_alarm = r#"{"AlarmId":"valve","Sequence":1}"#.to_owned();
        let mut arrived = arrivals(A1, &[1, 2]);
        arrived.push(Delivery { payload: other_alarm.clone(), ..arrived[0].clone() });
        let accepted = [vec![other_alarm], payloads(&[1, 2])].concat();
        assert_eq!(Deliveries { accepted, arrived }.arrived_in_order(), Ok(()));
    }
}
