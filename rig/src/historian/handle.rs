//! The rig's handle on the stub historian.

use serde::de::DeserializeOwned;

use super::{Behaviour, Call, Delivery, Script, Summary};
use crate::error::confirm;
use crate::http::{CLIENT, control_json};
use crate::{EventKind, HISTORIAN, PATIENCE, Result, Rig, wait_until};

#[derive(Clone)]
pub struct Historian {
    pub(crate) rig: Rig,
}

impl Historian {
    pub async fn behave(&self, behaviour: Behaviour) -> Result<()> {
        self.script(Vec::new(), behaviour).await
    }

    /// Unlike stopping its container, this keeps the record.
    pub async fn down(&self) -> Result<()> {
        self.behave(Behaviour::Down).await
    }

    pub async fn heal(&self) -> Result<()> {
        self.behave(Behaviour::Normal).await
    }

    /// One behaviour for each of the next calls, and one for all after them.
    pub async fn script(&self, first: Vec<Behaviour>, then: Behaviour) -> Result<()> {
        let script = Script { first, then };
        let kind = if script == Script::default() { EventKind::Heal } else { EventKind::Fault };
        let action = match script.first.as_slice() {
            [] => format!("behaviour: {:?}", script.then),
            first => format!("behaviour: {first:?}, then {:?}", script.then),
        };
        let work = async {
            let request = CLIENT.put(self.rig.url(HISTORIAN, "/")?).json(&script);
            let adopted: Script = control_json(request).await?;
            confirm(adopted == script, &action, format!("it follows {adopted:?}"))
        };
        self.rig.record(kind, &action, &[HISTORIAN], work).await
    }

    /// What it stored, in order of arrival, duplicates included.
    pub async fn deliveries(&self) -> Result<Vec<Delivery>> {
        self.get("/deliveries").await
    }

    pub async fn calls(&self) -> Result<Vec<Call>> {
        self.get("/calls").await
    }

    pub async fn summary(&self) -> Result<Summary> {
        self.get("/").await
    }

    pub async fn wait_until_delivered(&self, distinct_ids: usize) -> Result<Vec<Delivery>> {
        let what = format!("the historian has {distinct_ids} different events");
        wait_until(&what, PATIENCE, || self.summary(), |seen| seen.distinct_ids >= distinct_ids).await?;
        self.deliveries().await
    }

    /// Waits until this many calls have met the present behaviour or script.
    pub async fn wait_until_bitten(&self, calls: usize) -> Result<()> {
        let bitten =
            wait_until("calls meet the fault", PATIENCE, || self.summary(), |seen| seen.bites >= calls);
        bitten.await.map(drop).map_err(|error| error.into_no_effect("the historian's misbehaviour"))
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        control_json(CLIENT.get(self.rig.url(HISTORIAN, path)?)).await
    }
}
