use std::pin::pin;
use std::time::Duration;

use localdb_rig::{A1, A2, HISTORIAN, Node, PATIENCE, Plan, Result, Rig, wait_until};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::deliveries::Deliveries;
use crate::evidence::replica::Copies;
use crate::scenario::pair::{self, PAIR};
use crate::scenario::sabotage::{KEY_SETTING, RIGHT_KEY as OLD_KEY};
use crate::scenario::traffic::{self, alarms};
use crate::verdict::{Judgement, premise, require};

const NO_BREAK: &str = "neither node refuses the other during the rotation";
const OLD_KEY_REFUSED: &str = "the old key is refused afterwards";

const NEW_KEY: &str = "${secret:next-sync-key}";
const NEW_SECRET: &str = "9b1f6c03e7d24a58b0c4f17e62a9d835c47e0b91f3a65d28e1b7409c5f8a3d62";
const SECOND_KEY_SETTING: &str = "local_db.also_accept_api_key";
const KEYS_CHANGED: &str = "the keys have changed";

pub struct KeyRotation;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    auth_failures: u64,
    deliveries: Deliveries,
    rotated: Copies,
    connected_with_old_key: bool,
    last_error: Option<String>,
}

impl Check for KeyRotation {
    const NAME: &str = "key_rotation";
    const PROMISE: &str =
        "Rotating the key under load, with no restart, loses nothing, and the old key is refused afterwards.";
    const METHOD: &str = "While both nodes take alarms, makes the three steps of a rotation on one node after the \
        other, by editing their files. After each of the six edits the pair must reconnect, without a refusal. Then \
        site-a-2 presents the old key again; it still accepts the new one, so only its peer can object.";
    const CONTROL: Control = Control {
        sabotage: "The last step is left out, so the old key is still accepted.",
        breaks: OLD_KEY_REFUSED,
    };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        let plan = Plan::new([A1, A2, HISTORIAN]).unset_all("central");
        PAIR.into_iter().fold(plan, |plan, node| plan.secret(node, "next-sync-key", NEW_SECRET))
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        rig.primary_and_standby().await?;
        let mut accepted = Vec::new();
        let mut rotation = pin!(rotate(rig, mode));
        let mut is_rotated = false;
        while !is_rotated {
            let mut load = pin!(load(rig));
            tokio::select! {
                given = &mut load => accepted.extend(given?),
                rotated = &mut rotation => {
                    is_rotated = rotated.map(|()| true)?;
                    accepted.extend(load.await?);
                }
            }
        }
        pair::settled(rig).await?;
        traffic::all_drained(rig).await?;
        let rotated = pair::settled(rig).await?;
        let auth_failures = pair::total(&pair::sync_statuses(rig).await?, "auth_failures");
        let deliveries = Deliveries::of(rig, accepted).await?;

        let laggard = rig.node(A2);
        laggard.stop().await?;
        laggard.set(KEY_SETTING, OLD_KEY).await?;
        laggard.set(SECOND_KEY_SETTING, NEW_KEY).await?;
        laggard.start().await?;
        let decided = laggard.wait_until("it connects or blames the key", |status| {
            status.sync.connected || pair::cannot_sync(&status.sync)
        });
        let sync = decided.await?.sync;
        Ok(Evidence {
            auth_failures,
            deliveries,
            rotated,
            connected_with_old_key: sync.connected,
            last_error: sync.last_error,
        })
    }

    fn judge(evidence: &Evidence) -> Judgement {
        let Evidence { auth_failures, deliveries, rotated, connected_with_old_key, last_error } = evidence;
        require!(*auth_failures == 0, NO_BREAK, "there were {auth_failures} refusals");
        deliveries.all_arrived_once()?;
        rotated.are_identical()?;
        require!(!connected_with_old_key, OLD_KEY_REFUSED, "it connected");
        let says_why = last_error.as_ref().is_some_and(|error| error.contains("key mismatch"));
        premise!(says_why, "it failed to connect for another reason: {last_error:?}");
        Ok(format!(
            "{} alarms arrived once during the rotation, with no refusal; then the old key was refused",
            deliveries.accepted.len()
        ))
    }
}

/// A few alarms for each node, and a pause that sets the rate.
async fn load(rig: &Rig) -> Result<Vec<String>> {
    let mut accepted = Vec::new();
    for node in rig.nodes() {
        accepted.extend(traffic::give(&node, &alarms(node.name(), 5)).await?);
    }
    tokio::time::sleep(Duration::from_millis(100)).await;
    Ok(accepted)
}

async fn rotate(rig: &Rig, mode: Mode) -> Result<()> {
    let steps = [(OLD_KEY, Some(NEW_KEY)), (NEW_KEY, Some(OLD_KEY)), (NEW_KEY, None)];
    for step in &steps[..if mode.is_control() { 2 } else { 3 }] {
        for node in rig.nodes() {
            change_keys(&node, *step).await?;
            reconnect(rig).await?;
        }
    }
    Ok(())
}

/// Edits the running node's file, and waits until it has read that by itself.
async fn change_keys(node: &Node, (presented, accepted): (&str, Option<&str>)) -> Result<()> {
    let changes = || async { Ok(node.logs().await?.matches(KEYS_CHANGED).count()) };
    let before = changes().await?;
    node.set_together([(KEY_SETTING, Some(presented)), (SECOND_KEY_SETTING, accepted)]).await?;
    wait_until("the node has read its new keys", PATIENCE, changes, |now| *now > before).await.map(drop)
}

/// An open connection would work whatever the keys, so each state of them gets a handshake of its own.
async fn reconnect(rig: &Rig) -> Result<()> {
    let node = rig.node(A1);
    let before = node.wait_until_connected().await?.sync.counters["connections"];
    rig.link(A1, A2).reset().await?;
    rig.link(A1, A2).heal().await?;
    node.wait_until("it has reconnected", |status| status.sync.counters["connections"] > before)
        .await
        .map(drop)
}
