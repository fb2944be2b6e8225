//! Alarm events to send, and the service that keeps them coming in the standing rig.

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::MissedTickBehavior;

use crate::assets;
use crate::http::CLIENT;

const TAGS: [&str; 3] = ["boiler-1/pressure-high", "pump-7/bearing-hot", "tank-2/level-low"];
const PERIOD: Duration = Duration::from_secs(1);

/// A valid event, timed now. Even sequence numbers raise the alarm, and odd ones clear it.
pub fn alarm(alarm_id: &str, sequence: u64) -> Value {
    let kind = if sequence.is_multiple_of(2) { "Raised" } else { "Cleared" };
    json!({
        "AlarmId": alarm_id,
        "TimestampUtc": Timestamp::now(),
        "EquipmentPath": "plant/line-1",
        "AlarmName": alarm_id,
        "AlarmTypeName": "LimitAlarm",
        "Severity": 700,
        "EventKind": kind,
        "Message": format!("{kind}: {alarm_id}, event {sequence}"),
        "Sequence": sequence,
    })
}

/// Gives one event a second to all of the nodes, as a redundant pair of servers would. Never returns.
pub async fn feed(nodes: &[String]) {
    let mut ticks = tokio::time::interval(PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for (tag, sequence) in (0..).flat_map(|sequence| TAGS.map(|tag| (tag, sequence))) {
        ticks.tick().await;
        let event = alarm(tag, sequence);
        join_all(nodes.iter().map(|node| send(node, &event))).await;
    }
}

async fn send(node: &str, event: &Value) {
    let request = CLIENT.post(format!("{node}/v1/alarms")).bearer_auth(assets::secret("api-token"));
    let answer = request.json(event).timeout(PERIOD).send().await;
    if let Err(error) = answer.and_then(reqwest::Response::error_for_status) {
        tracing::warn!(%error, "a node did not take an alarm");
    }
}
