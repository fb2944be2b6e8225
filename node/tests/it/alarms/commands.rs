//! The routes and commands, as a sender and an operator use them.

use localdb_node::alarms::SinkError;
use localdb_node::gate::Role;
use localdb_node::historian::Outcome;
use localdb_node::http::ApiError;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::legacy::legacy_queue;
use super::numbered;
use crate::harness::{Finished, Historian, Machine, Pair, event, event_json, unused_address};

async fn refusal(response: reqwest::Response) -> (u16, String) {
    (response.status().as_u16(), response.json::<Value>().await.unwrap()["code"].as_str().unwrap().into())
}

async fn json_of(machine: &Machine, arguments: &[&str]) -> Value {
    machine.command(&[arguments, &["--json"]].concat()).await.json()
}

#[tokio::test]
async fn intake_answers_for_each_event_or_refuses_them_all_with_the_cause() {
    let (mut machine, historian) = (Machine::new("a"), Historian::new());
    historian.go_down();
    machine.deliver_to(&historian).await.set("alarm_historian.capacity", 2).start().await;
    let [a, b, c] = ["a", "b", "c"].map(event_json);
    let post = async |body: String| machine.post("/v1/alarms", body).await;

    let results = ["stored", "duplicate"].map(|status| json!({ "id": event("a").id(), "status": status }));
    assert_eq!(
        post(format!("[{a},{a}]")).await.json::<Value>().await.unwrap(),
        json!({ "results": results })
    );
    assert_eq!(refusal(post(format!("{b}\n{{}}")).await).await, (400, "invalid_alarm".into()));
    assert_eq!(refusal(post(event_json(&"b.".repeat(600_000))).await).await, (413, "event_too_large".into()));
    assert_eq!(refusal(post(format!("{b}\n{c}")).await).await, (503, "queue_full".into()));
    assert_eq!(machine.node().status().alarms.pending, 1);

    machine.stop().await.set("alarm_historian.enabled", false).start().await;
    assert_eq!(refusal(machine.post("/v1/alarms", b).await).await, (503, "sink_disabled".into()));
}

#[tokio::test]
async fn what_intake_accepted_survives_a_kill_and_sigterm_does_not_wait_for_a_hung_call() {
    let (mut machine, historian) = (Machine::new("a"), Historian::new());
    historian.hold_replies(true);
    machine.deliver_to(&historian).await.set("alarm_historian.call_timeout", "1h");
    let daemon = machine.spawn().await;
    machine.give(&["a"]).await;
    historian.wait_for(1).await;
    machine.give(&["b"]).await;
    daemon.end_with(Signal::KILL).await;

    let down = machine.command(&["status"]).await;
    assert!(down.code == Some(2) && down.stdout.contains("2 pending, the oldest for"), "{down:#?}");

    let daemon = machine.spawn().await;
    assert_eq!(historian.wait_for(3).await, ["a", "a", "b"]);
    assert_eq!(daemon.end_with(Signal::TERM).await, Some(0));
}

#[test]
fn a_full_disk_is_507() {
    use rusqlite::ffi;
    let status = |code| {
        ApiError::from(SinkError::from(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None))).status
    };

    assert_eq!(
        [ffi::SQLITE_FULL, ffi::SQLITE_IOERR_SHMSIZE, ffi::SQLITE_IOERR_WRITE].map(status),
        [507, 507, 500]
    );
}

#[tokio::test]
async fn an_eviction_is_logged_as_a_warning() {
    let (mut machine, historian) = (Machine::new("a"), Historian::new());
    historian.go_down();
    machine.deliver_to(&historian).await.set("alarm_historian.capacity", 1);
    let daemon = machine.set("alarm_historian.when_full", "evict_oldest").spawn().await;

    machine.give(&["a"]).await;
    machine.give(&["b"]).await;

    daemon.wait_for_log("WARN evicted the oldest alarms").await;
}

#[tokio::test]
async fn a_proxy_in_the_environment_is_not_used() {
    let (mut machine, historian) = (Machine::new("a"), Historian::new());
    machine.deliver_to(&historian).await;
    let mut run = machine.binary(&["run"]);
    let proxy = format!("http://{}", unused_address());
    run.envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, &proxy)));
    let _daemon =
        run.env_remove("no_proxy").env_remove("NO_PROXY").env("LOCALDB_LOG", "off").spawn().unwrap();
    crate::harness::eventually(|| std::net::TcpStream::connect(machine.config().http.listen), Result::is_ok)
        .await
        .unwrap();

    machine.give(&["a"]).await;

    assert_eq!(historian.wait_for(1).await, ["a"]);
}

#[tokio::test]
async fn a_missing_certificate_fails_check_config_and_the_node_still_stores() {
    let mut machine = Machine::new("a");
    machine.deliver_to(&Historian::new()).await.set("alarm_historian.ca_certificate", "missing.pem");

    machine.command(&["check-config"]).await.assert_refused(&["CA certificate", "missing.pem"]);
    machine.start().await.give(&["a"]).await;

    let status = machine.wait_for_reason("historian_failing").await;
    assert!(status.alarms.last_error.unwrap().contains("missing.pem"));
}

#[tokio::test]
async fn alarms_send_takes_a_file_larger_than_a_request_or_none_of_a_faulty_one() {
    let (mut machine, historian) = (Machine::new("a"), Historian::new());
    machine.deliver_to(&historian).await.start().await;
    let padded =
        |label: &String| event_json(label).replace('{', &format!(r#"{{"x":"{}","#, "y".repeat(900_000)));
    machine.write("big file.jsonl", numbered("a", 20).iter().map(padded).collect::<Vec<_>>().join("\r\n"));
    machine.write("faulty.jsonl", format!("{}\n{{\"AlarmId\":\"b\"}}\n", event_json("early")));

    let faulty = machine.command(&["alarms", "send", "faulty.jsonl"]).await;
    faulty.assert_refused(&["faulty.jsonl", "line 2", "TimestampUtc is required"]);
    let sent = json_of(&machine, &["alarms", "send", "big file.jsonl"]).await;

    assert_eq!((&sent["stored"], &sent["duplicate"]), (&json!(20), &json!(0)));
    assert_eq!(historian.wait_for(20).await, numbered("a", 20));
}

#[tokio::test]
async fn dead_letters_are_handled_from_the_standby() {
    let historian = Historian::new();
    historian.answer_for("", Outcome::Permanent("no such tag".into()));
    let mut pair = Pair::delivering_to(&historian, "auto").await;
    pair.start().await;
    let (standby, id) = (&pair.second, event("fan").id().to_owned());
    standby.give(&["pump\u{1b}[2J", "fan"]).await;
    standby.wait_for_depth(0, 2).await;
    historian.accept_all();

    let Finished { stdout: listed, .. } = standby.command(&["dead", "list", "--error", "such"]).await;
    assert!(listed.lines().count() == 3 && listed.contains(&id) && !listed.contains('\u{1b}'), "{listed}");
    assert_eq!(json_of(standby, &["dead", "show", &id]).await["payload_json"], event_json("fan"));
    assert_eq!(json_of(standby, &["dead", "show", &id[..40]]).await["id"], id);
    standby.command(&["dead", "show", &id[..2]]).await.assert_refused(&["several ids"]);
    standby.command(&["dead", "show", "1"]).await.assert_refused(&["no dead letter has"]);
    assert_eq!(json_of(standby, &["dead", "export", "dead.jsonl"]).await, json!({ "exported": 2 }));
    standby.command(&["dead", "export", "dead.jsonl"]).await.assert_refused(&["dead.jsonl", "exists"]);

    assert_eq!(json_of(standby, &["dead", "retry", &id]).await["retried"], 1);
    assert_eq!(historian.wait_for(1).await, ["fan"]);
    assert_eq!(json_of(standby, &["dead", "discard", "--all"]).await, json!({ "discarded": 1 }));
    pair.first.wait_for_depth(0, 0).await;
    assert_eq!(json_of(standby, &["dead", "import", "dead.jsonl"]).await["new"], 1);
    assert_eq!(historian.wait_for(2).await, ["fan", "pump\u{1b}[2J"]);
}

#[tokio::test]
async fn a_discard_that_names_nothing_in_particular_removes_nothing() {
    let (mut machine, historian) = (Machine::new("a"), Historian::new());
    historian.answer_for("", Outcome::Permanent("no".into()));
    machine.deliver_to(&historian).await.start().await.give(&["a"]).await;
    machine.wait_for_depth(0, 1).await;

    for query in ["", "?all=false", "?error=", "?id=", "?all=true&eror=x", "?all=true&limit=0"] {
        let response = machine.post(&format!("/v1/dead/discard{query}"), "").await;
        assert_eq!(refusal(response).await, (400, "invalid_filter".into()), "{query}");
    }
    let usage = machine.command(&["dead", "discard"]).await;
    assert!(usage.code == Some(2) && usage.stderr.contains("--all"), "{usage:#?}");
    for verb in ["retry", "discard"] {
        machine.command(&["dead", verb, "--error", "typo"]).await.assert_refused(&["no dead letter matches"]);
    }
    machine.command(&["dead", "discard", "typo"]).await.assert_refused(&["no dead letter matches"]);
    assert_eq!(machine.node().status().alarms.dead, 1);
}

#[tokio::test]
async fn a_dry_run_needs_no_node_and_creates_no_database() {
    let mut machine = Machine::new("a");
    machine.set("alarm_historian.legacy_database", "old queue.db");
    machine.command(&["migrate", "--dry-run"]).await.assert_refused(&["cannot read", "old queue.db"]);
    legacy_queue(&machine.path("old queue.db"), &["a", "b", "a"]);

    let counts = json_of(&machine, &["migrate", "--dry-run"]).await;

    assert_eq!(counts, json!({ "read": 3, "new": 2, "already_there": 1, "dead": 0 }));
    assert_eq!(machine.list(""), ["node.yaml", "old queue.db"]);
}

#[tokio::test]
async fn status_on_the_standby_says_who_delivers_since_when_not_and_why() {
    let historian = Historian::new();
    let mut pair = Pair::delivering_to(&historian, "auto").await;
    pair.start().await;
    pair.second.wait_for(|status| status.peer.as_ref().is_some_and(|peer| peer.role == Role::Primary)).await;
    pair.second.wait_for(|status| status.health.reasons.is_empty()).await;
    let well = pair.second.command(&["status"]).await;
    assert!(well.code == Some(0) && well.stdout.contains("by site-a-1, up to date"), "{well:#?}");

    historian.go_down();
    pair.second.give(&["a"]).await;
    pair.second
        .wait_for(|status| status.peer.as_ref().is_some_and(|peer| peer.alarms.failing_since.is_some()))
        .await;

    let stuck = pair.second.command(&["status"]).await;
    assert_eq!(stuck.code, Some(1));
    for words in [
        "the pair is degraded",
        "STOPPED since",
        "site-a-1 tries again",
        "HTTP 503",
        "1 pending, the oldest for",
        "check the historian",
    ] {
        assert!(stuck.stdout.contains(words), "{words} is not in {}", stuck.stdout);
    }
}

#[tokio::test]
async fn a_file_past_the_limit_is_refused() {
    let mut machine = Machine::new("a");
    machine.set("http.token", "token");
    std::fs::File::create(machine.path("huge")).unwrap().set_len((256 << 20) + 1).unwrap();

    for command in [["alarms", "send", "huge"], ["dead", "import", "huge"]] {
        machine.command(&command).await.assert_refused(&["huge", "limit of 256 MiB"]);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_long_array_of_rubbish_is_refused_in_little_more_memory_than_its_text() {
    let mut machine = Machine::new("a");
    let daemon = machine.deliver_to(&Historian::new()).await.spawn().await;
    let peak_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.pid().as_raw_pid())).unwrap();
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    let before = peak_kib();

    let response = machine.post("/v1/alarms", format!("[{}0]", "0,".repeat(4 << 20))).await;

    assert_eq!(refusal(response).await, (400, "invalid_alarm".into()));
    assert!(peak_kib() - before < 48 << 10, "from {before} to {} KiB", peak_kib());
}
