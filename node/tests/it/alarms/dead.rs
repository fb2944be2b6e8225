//! What an operator can do with dead letters.

use localdb_node::alarms::{DeadFilter, DeadLetter, MAX_EVENT_BYTES, ReceiptStatus, Retried, Tally};
use localdb_node::concern::Severity;
use localdb_node::historian::Outcome;

use super::numbered;
use crate::harness::{Sink, event, event_json};

/// Each dies with the reason "No tag LABEL".
async fn with_dead(labels: &[impl AsRef<str>]) -> Sink {
    let node = Sink::new();
    node.historian.answer(|labels| {
        Ok(labels.iter().map(|label| Outcome::Permanent(format!("No tag {label}"))).collect())
    });
    node.give(labels);
    node.drain().await;
    node.historian.accept_all();
    node
}

fn import(node: &Sink, lines: &str) -> Tally {
    node.sink.import_dead(DeadLetter::parse_all(lines.as_bytes()).unwrap()).unwrap()
}

#[tokio::test]
async fn a_rejected_event_keeps_its_reason_and_degrades_health_until_a_retry_delivers_it() {
    let node = with_dead(&["pump"]).await;
    let [letter] = node.dead().try_into().unwrap();
    assert_eq!(
        (letter.last_error.as_deref(), letter.payload_json),
        (Some("No tag pump"), Some(event_json("pump")))
    );
    assert_eq!(node.concern("dead_letters"), Some(Severity::Degraded));
    assert_eq!(node.give(&["pump"]), [ReceiptStatus::Duplicate]);

    node.sink.retry_dead(&DeadFilter::default()).unwrap();
    assert_eq!((node.depth(), node.charged()), ((1, 0), vec![]));
    node.drain().await;

    assert_eq!((node.historian.accepted(), node.concern("dead_letters")), (vec!["pump".into()], None));
}

#[tokio::test]
async fn letters_are_chosen_by_id_or_by_plain_error_text_and_pending_events_never() {
    let node = with_dead(&["pump1", "pump2", "fan", "100%"]).await;
    node.give(&["pending"]);
    let by_error = |text: &str| DeadFilter { error: Some(text.into()), ..DeadFilter::default() };
    let by_id =
        DeadFilter { ids: ["fan", "pending"].map(|label| event(label).id().into()).into(), error: None };

    assert_eq!(node.sink.discard_dead(&by_error("%")).unwrap(), 1);
    assert_eq!(node.sink.discard_dead(&by_id).unwrap(), 1);
    assert_eq!(node.sink.retry_dead(&by_error("TAG PUMP")).unwrap(), Retried { retried: 2, unparsable: 0 });

    node.drain().await;
    assert_eq!(node.historian.accepted(), ["pump1", "pump2", "pending"]);
}

#[tokio::test]
async fn pages_cover_every_letter_once_and_a_retry_covers_every_page() {
    let node = with_dead(&numbered("a", 2100)).await;
    let (mut listed, mut after) = (Vec::new(), None);
    loop {
        let page = node.sink.dead_letters(&DeadFilter::default(), after.as_deref(), 700).unwrap();
        listed.extend(page.dead.into_iter().map(|letter| letter.alarm_id));
        let Some(next) = page.next else { break };
        after = Some(next);
    }

    assert_eq!(listed, numbered("a", 2100));
    assert_eq!(node.sink.retry_dead(&DeadFilter::default()).unwrap().retried, 2100);
}

#[tokio::test]
async fn a_discarded_export_can_be_imported_once_and_arrives_in_order() {
    let node = with_dead(&["pump.raise", "pump.clear"]).await;
    let export = serde_json::to_string(&node.dead()).unwrap();
    assert_eq!(import(&node, &export), Tally { read: 2, new: 0, already_there: 2, dead: 0 });
    node.sink.discard_dead(&DeadFilter::default()).unwrap();

    assert_eq!(import(&node, &export).new, 2);
    assert_eq!(import(&node, &export).new, 0);
    node.drain().await;
    assert_eq!(import(&node, &export).new, 0);

    assert_eq!(node.historian.accepted(), ["pump.raise", "pump.clear"]);
}

#[tokio::test]
async fn an_import_takes_its_ids_from_the_payloads_and_what_does_not_parse_stays_dead() {
    let node = Sink::new();
    let mended = serde_json::json!({ "id": "stale", "payload_json": event_json("mended") });
    let lines = format!("{mended}\n{}\n{{\"payload_base64\":\"//4=\"}}", event_json("bare"));

    assert_eq!(import(&node, &lines), Tally { read: 3, new: 3, already_there: 0, dead: 1 });
    assert_eq!(node.give(&["mended", "bare"]), [ReceiptStatus::Duplicate; 2]);
    assert_eq!(node.sink.retry_dead(&DeadFilter::default()).unwrap(), Retried { retried: 0, unparsable: 1 });
    assert_eq!(node.dead()[0].payload_base64.as_deref(), Some("//4="));
    let refusal = DeadLetter::parse_all(b"{\"id\":\"x\"}").unwrap_err().to_string();
    assert_eq!(refusal, "line 1, event 1: AlarmId is required");
}

#[test]
fn a_bare_event_has_the_limit_of_intake_and_an_exported_payload_comes_back_whatever_its_size() {
    let node = Sink::new();
    let large = event_json("large").replace('{', &format!(r#"{{"x":"{}","#, "y".repeat(MAX_EVENT_BYTES)));

    assert!(
        DeadLetter::parse_all(large.as_bytes()).unwrap_err().to_string().contains("the limit is 1048576")
    );
    assert_eq!(import(&node, &serde_json::json!({ "payload_json": large }).to_string()).new, 1);

    import(&node, &serde_json::json!({ "alarm_id": "工".repeat(1000), "payload_json": "torn" }).to_string());
    assert_eq!(node.dead()[0].alarm_id, "工".repeat(341));
}
