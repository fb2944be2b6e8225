//! Deployments and alarms to feed the nodes with.

use std::time::Duration;

use localdb_rig::{
    Artifact, Behaviour, Error, Intake, Node, PATIENCE, Published, Result, Rig, SITE_A, Service, alarm,
    wait_until,
};
use serde_json::Value;

use crate::evidence::replica::Replica;

/// Three chunks, the last one short.
pub const SMALL: usize = 300 * 1024;

/// Longer than any scenario.
pub const ROLE_TTL: Duration = Duration::from_secs(600);

/// Publishes a deployment to site-a and waits until this node has cached it.
pub async fn deploy(rig: &Rig, node: Service, size_bytes: usize) -> Result<Published> {
    let published = rig.central().publish(SITE_A, Artifact::random(size_bytes)).await?;
    rig.node(node).wait_until_cached(&published).await?;
    Ok(published)
}

/// The operator's artifact, or a random one of this size.
pub fn their_artifact_or(rig: &Rig, size_bytes: usize) -> Artifact {
    rig.inputs().artifact.unwrap_or_else(|| Artifact::random(size_bytes))
}

/// Events that take turns among five alarms of this equipment.
pub fn alarms(equipment: &str, count: u64) -> Vec<Value> {
    (0..count).map(|sequence| alarm(&format!("{equipment}-{}", sequence % 5), sequence)).collect()
}

/// Gives the node events that it has to accept, and returns their payloads.
pub async fn give(node: &Node, events: &[Value]) -> Result<Vec<String>> {
    match node.send_alarms(events).await? {
        Intake::Accepted(_) => Ok(events.iter().map(Value::to_string).collect()),
        other => {
            Err(Error::Node { node: node.service(), problem: format!("it did not accept alarms: {other:?}") })
        }
    }
}

/// Makes the historian hold every call unanswered until it is healed. Unlike an outage, this does not
/// lengthen the sender's backoff however long it lasts.
pub async fn hold_deliveries(rig: &Rig) -> Result<()> {
    rig.historian().behave(Behaviour::AcceptThenHang { events: 0 }).await
}

/// The node's file, once no alarm in it waits for delivery. Whether they arrived is for the judge.
pub async fn drained(node: &Node) -> Result<Replica> {
    node.wait_until("its queue is empty", |status| status.alarms.pending == 0).await?;
    let what = format!("the file of {} has no pending alarm", node.name());
    wait_until(&what, PATIENCE, || Replica::of(node), |replica| replica.pending_alarms().is_empty()).await
}

/// The file of every node of the rig, once each has drained.
pub async fn all_drained(rig: &Rig) -> Result<Vec<Replica>> {
    futures::future::try_join_all(rig.nodes().iter().map(drained)).await
}

/// Waits until the node has sent all it has, or says that its gate is closed. Returns its drain state.
pub async fn drained_or_gated(node: &Node) -> Result<String> {
    let gated = |state: &str| matches!(state, "not_primary" | "role_unknown");
    let status = node
        .wait_until("it drains or says why not", |status| {
            status.alarms.pending == 0 || gated(&status.alarms.drain_state)
        })
        .await?;
    if !gated(&status.alarms.drain_state) {
        drained(node).await?;
    }
    Ok(status.alarms.drain_state)
}
