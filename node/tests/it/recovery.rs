//! `backup`, `restore` and `reseed`, and what a corrupt file does to a node.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;

use localdb_node::node::HealthStatus;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Historian, Machine, Pair, random_bytes, unused_address};

pub const DATABASE: &str = "data/otopcua-localdb.db";
const PAGE_BYTES: usize = 4096;

/// Its historian is down, so what it is given stays queued.
pub fn buffering(machine: &mut Machine) -> &mut Machine {
    machine.set("alarm_historian.enabled", true).set("alarm_historian.protocol", "http");
    machine.set("alarm_historian.endpoint", format!("http://{}", unused_address()))
}

pub async fn raise(machine: &Machine, numbers: std::ops::Range<u32>) {
    let alarm =
        |number| json!({ "AlarmId": format!("A{number:04}"), "TimestampUtc": "2027-01-01T00:00:00Z" });
    let alarms: Vec<_> = numbers.map(alarm).collect();
    machine
        .request(Method::POST, "/v1/alarms")
        .json(&alarms)
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
}

pub fn queued(machine: &Machine) -> i64 {
    machine.count("SELECT count(*) FROM alarm_sf_events")
}

/// As the drain does on an acknowledgement.
pub fn deliver(machine: &Machine, alarm: &str) {
    machine.execute(&format!(
        "INSERT INTO alarm_sf_delivered SELECT id, '2999-01-01' FROM alarm_sf_events WHERE alarm_id = '{alarm}';
         DELETE FROM alarm_sf_events WHERE alarm_id = '{alarm}'"
    ));
}

pub async fn succeed(machine: &Machine, arguments: &[&str]) -> Value {
    let finished = machine.command(&[arguments, &["--json"]].concat()).await;
    assert_eq!(finished.code, Some(0), "{finished:#?}");
    finished.json()
}

fn set_aside(report: &Value, suffix: &str) -> Vec<u8> {
    let folder = PathBuf::from(report["set_aside"].as_str().unwrap());
    fs::read(folder.join(format!("otopcua-localdb.db{suffix}"))).unwrap()
}

/// Overwrites every page that holds the alarm's payload.
fn wreck(machine: &Machine, alarm: &str) {
    let (bytes, payload) = (machine.read(DATABASE).unwrap(), format!("\"{alarm}\""));
    let file = fs::OpenOptions::new().write(true).open(machine.path(DATABASE)).unwrap();
    for (number, page) in bytes.chunks(PAGE_BYTES).enumerate() {
        if page.windows(payload.len()).any(|window| window == payload.as_bytes()) {
            file.write_all_at(&[0xff; PAGE_BYTES], (number * PAGE_BYTES) as u64).unwrap();
        }
    }
}

#[tokio::test]
async fn a_backup_works_running_or_stopped_and_never_overwrites() {
    let mut machine = Machine::new("a");
    machine.command(&["backup", "early.db"]).await.assert_refused(&["no database"]);
    raise(buffering(&mut machine).start().await, 0..3).await;

    assert_eq!(succeed(&machine, &["backup", "online.db"]).await["pending"], 3);
    assert_eq!(fs::metadata(machine.path("online.db")).unwrap().permissions().mode() & 0o777, 0o600);
    let first = machine.read("online.db");
    raise(&machine, 3..5).await;
    machine.command(&["backup", "online.db"]).await.assert_refused(&["never overwrites"]);
    assert!(machine.read("online.db") == first);

    machine.stop().await;
    machine.command(&["backup", &format!("{DATABASE}.next")]).await.assert_refused(&["uses the name"]);
    assert_eq!(succeed(&machine, &["backup", "offline.db"]).await["pending"], 5);
    assert_eq!(machine.list(""), ["data", "node.yaml", "offline.db", "online.db"]);
}

#[tokio::test]
async fn a_restore_keeps_newer_alarms_and_repeats_none_that_were_delivered() {
    let mut machine = Machine::new("a");
    raise(buffering(&mut machine).start().await, 0..4).await;
    succeed(&machine, &["backup", "old.db"]).await;
    deliver(&machine, "A0000");
    machine.execute("DELETE FROM alarm_sf_delivered");
    deliver(&machine, "A0001");
    raise(&machine, 4..6).await;
    machine.command(&["restore", "old.db"]).await.assert_refused(&["stop the node"]);

    let restored = succeed(machine.stop().await, &["restore", "old.db"]).await;

    assert_eq!((&restored["delivered"], &restored["alarms"]["new"]), (&json!(2), &json!(2)));
    machine.start().await;
    assert_eq!(machine.count("SELECT count(*) FROM alarm_sf_events WHERE alarm_id >= 'A0002'"), 4);
    raise(&machine, 1..2).await;
    assert_eq!((queued(&machine), machine.node().status().alarms.pending), (4, 4));
}

#[tokio::test]
async fn a_restore_refuses_what_is_not_a_sound_backup_of_this_cluster() {
    let mut machine = Machine::new("a");
    raise(buffering(&mut machine).start().await, 0..3).await;
    succeed(&machine, &["backup", "good.db"]).await;
    machine.stop().await;
    let good = machine.read("good.db").unwrap();
    let change =
        |name, sql| rusqlite::Connection::open(machine.path(name)).unwrap().execute_batch(sql).unwrap();
    machine.write("noise.db", random_bytes(1, 9000));
    machine.write("cut.db", &good[..good.len() / 2]);
    machine.write("empty.db", "");
    machine.write("newer.db", &good);
    change("newer.db", "UPDATE localdb_meta SET value = 99 WHERE name = 'format'");
    change("other.db", "CREATE TABLE other (a)");
    let before = (machine.list("data"), machine.read(DATABASE));

    machine.set("node.cluster_id", "site-b");
    for (file, cause) in [
        ("absent.db", "No such file"),
        ("data", "not a file"),
        ("noise.db", "not a sound database"),
        ("cut.db", "not a sound database"),
        ("empty.db", "not a LocalDb file"),
        ("other.db", "not a LocalDb file"),
        ("newer.db", "format 99"),
        ("good.db", "cluster \"site-a\""),
    ] {
        machine.command(&["restore", file]).await.assert_refused(&[file, cause]);
    }
    assert!(before == (machine.list("data"), machine.read(DATABASE)));
}

#[tokio::test]
async fn a_reseed_after_a_kill_keeps_the_log_the_alarms_and_the_deployment() {
    let mut machine = Machine::new("a");
    buffering(&mut machine).start().await.store(41, b"configuration");
    let daemon = machine.stop().await.spawn().await;
    raise(&machine, 0..7).await;
    daemon.end_with(Signal::KILL).await;
    let read = |suffix| machine.read(&format!("{DATABASE}{suffix}")).unwrap();
    let before = ["", "-wal", "-shm"].map(read);

    let reseeded = succeed(&machine, &["reseed"]).await;

    assert!(before == ["", "-wal", "-shm"].map(|suffix| set_aside(&reseeded, suffix)));
    assert_eq!(reseeded["problems"], json!([]));
    machine.start().await.wait_for(|status| status.deployment.generation == Some(41)).await;
    assert_eq!(queued(&machine), 7);
}

#[tokio::test]
async fn a_reseeded_or_restored_node_rejoins_with_the_alarms_that_only_it_had() {
    for command in [&["reseed"][..], &["restore", "old.db"]] {
        let mut pair = Pair::new();
        buffering(&mut pair.first);
        buffering(&mut pair.second);
        pair.start().await;
        pair.first.store(41, b"configuration");
        raise(&pair.first, 0..3).await;
        pair.assert_converged(&["alarm_sf_events"]).await;
        succeed(&pair.second, &["backup", "old.db"]).await;
        pair.first.stop().await;
        raise(&pair.second, 3..5).await;
        deliver(&pair.second, "A0000");

        succeed(pair.second.stop().await, command).await;
        pair.start().await;

        pair.assert_converged(&["alarm_sf_delivered", "deployment_pointer"]).await;
        let undelivered =
            "SELECT count(*) FROM alarm_sf_events WHERE id NOT IN (SELECT id FROM alarm_sf_delivered)";
        assert_eq!(succeed(&pair.first, &["verify"]).await["equal"], true, "{command:?}");
        assert_eq!([&pair.first, &pair.second].map(|machine| machine.count(undelivered)), [4, 4]);
    }
}

#[tokio::test]
async fn a_swap_that_was_cut_short_at_any_step_is_completed_by_the_next_start() {
    for moved in 0..=3 {
        let mut machine = Machine::new("a");
        raise(buffering(&mut machine).start().await, 0..3).await;
        succeed(&machine, &["backup", "next.db"]).await;
        machine.stop().await;
        let rename = |from: &str, to: &str| fs::rename(machine.path(from), machine.path(to)).unwrap();
        rename("next.db", &format!("{DATABASE}.next"));
        for part in ["-wal", ""] {
            machine.write(&format!("{DATABASE}{part}"), format!("former{part}"));
        }
        let aside = format!("{DATABASE}.aside");
        fs::create_dir(machine.path(&aside)).unwrap();
        for part in ["-wal", ""].iter().take(moved) {
            rename(&format!("{DATABASE}{part}"), &format!("{aside}/otopcua-localdb.db{part}"));
        }
        if moved == 3 {
            rename(&aside, &format!("{aside}-earlier"));
        }

        assert_eq!(queued(machine.start().await), 3);
        let folder = machine.list("data").into_iter().find(|name| name.contains(".aside-")).unwrap();
        let kept = ["-wal", ""]
            .map(|part| machine.read(&format!("data/{folder}/otopcua-localdb.db{part}")).unwrap());
        assert_eq!(kept, [b"former-wal".to_vec(), b"former".to_vec()]);
    }
}

#[tokio::test]
async fn a_file_that_is_no_database_stops_the_start_and_is_kept_by_a_reseed() {
    let mut machine = Machine::new("a");
    let noise = random_bytes(2, 50_000);
    machine.write(DATABASE, &noise);

    machine.command(&["run"]).await.assert_refused(&["corrupt", "reseed", "restore"]);
    machine.command(&["backup", "copy.db"]).await.assert_refused(&["corrupt"]);
    let reseeded = succeed(&machine, &["reseed"]).await;

    assert!(set_aside(&reseeded, "") == noise && machine.read("copy.db").is_none());
    assert!(reseeded["problems"][0].as_str().unwrap().contains("unknown number of rows of alarm_sf_events"));
    assert_eq!(queued(machine.start().await), 0);
}

#[tokio::test]
async fn bad_pages_make_the_node_unhealthy_and_a_reseed_reads_around_them() {
    let mut machine = Machine::new("a");
    raise(buffering(&mut machine).start().await, 0..1000).await;
    machine.stop().await;
    ["A0300", "A0700"].into_iter().for_each(|alarm| wreck(&machine, alarm));

    let status = machine.start().await.wait_for_reason("database_corrupt").await;
    assert_eq!(status.health.status, HealthStatus::Unhealthy);
    machine.command(&["backup", "copy.db"]).await.assert_refused(&["corrupt"]);
    let reseeded = succeed(machine.stop().await, &["reseed"]).await;

    let saved = queued(machine.start().await);
    assert!((900..1000).contains(&saved), "{reseeded}");
    assert_eq!(machine.count("SELECT count(*) FROM alarm_sf_events WHERE alarm_id = 'A0500'"), 1);
    let problem = reseeded["problems"][0].as_str().unwrap();
    assert!(problem.starts_with(&format!("{} rows of alarm_sf_events", 1000 - saved)), "{problem}");
}

#[tokio::test]
async fn corruption_that_intake_meets_later_makes_the_node_unhealthy() {
    let mut machine = Machine::new("a");
    raise(buffering(&mut machine).start().await, 0..1000).await;
    let daemon = machine.stop().await.spawn().await;
    daemon.wait_for_log("passed its check").await;

    wreck(&machine, "A0999");
    let alarm = json!({ "AlarmId": "next", "TimestampUtc": "2027-01-01T00:00:00Z" });
    assert_eq!(machine.request(Method::POST, "/v1/alarms").json(&alarm).send().await.unwrap().status(), 500);

    daemon.wait_for_log("is corrupt").await;
    let health = machine.get("/health/ready").await;
    assert_eq!(health.status(), 503);
    assert!(health.text().await.unwrap().contains("database_corrupt"));
}

#[tokio::test]
async fn an_alarm_damaged_on_the_primary_is_delivered_whole_by_the_peer() {
    let historian = Historian::new();
    let mut pair = Pair::delivering_to(&historian, "external").await;
    pair.start().await;
    pair.first.give(&["pump.raise"]).await;
    pair.second.wait_for_depth(1, 0).await;
    let mut file = pair.first.stop().await.read(DATABASE).unwrap();
    let label = file.windows(10).position(|bytes| bytes == b"pump.raise").unwrap();
    file[label] = b'd';
    pair.first.write(DATABASE, file);

    pair.first.start().await.appoint("primary", "10m").await;
    pair.first.wait_for_reason("alarms_damaged").await;
    pair.first.appoint("secondary", "10m").await;
    pair.second.appoint("primary", "10m").await;

    pair.first.wait_for_depth(0, 0).await;
    assert_eq!(historian.accepted(), ["pump.raise"]);
}
