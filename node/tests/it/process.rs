//! `localdb-node run` as a process: signals, logs and starts that must fail.

use localdb_node::deployment::DeploymentState;
use rustix::process::{Resource, Rlimit, Signal, prlimit};

use crate::harness::{KEY, Link, Machine, Pair, Postgres, eventually, random_bytes};

#[tokio::test]
async fn sigterm_ends_a_hung_apply_and_puts_the_previous_file_back_and_so_does_a_restart_after_a_crash() {
    let mut machine = Machine::new("a");
    machine.start().await.wait_for_state(DeploymentState::None).await;
    machine.store(1, b"new");
    machine.stop().await.write("run/artifact", "old");
    let hang = "while kill -0 $PPID; do sleep 0.1; done; exit 1";
    machine.set("central.apply_command", ["sh", "-c", hang].as_slice()).set("central.apply_timeout", "1h");

    let daemon = machine.spawn().await;
    eventually(|| machine.read("run/artifact").unwrap(), |file| file == b"new").await;
    assert_eq!(daemon.end_with(Signal::TERM).await, Some(0));
    assert_eq!(machine.read("run/artifact").unwrap(), b"old");

    let daemon = machine.spawn().await;
    eventually(|| machine.read("run/artifact").unwrap(), |file| file == b"new").await;
    daemon.end_with(Signal::KILL).await;
    machine.set("central.apply_command", ["false"].as_slice()).start().await;
    machine.wait_for_state(DeploymentState::ApplyFailed).await;
    eventually(|| machine.read("run/artifact").unwrap(), |file| file == b"old").await;
}

#[tokio::test]
async fn sigterm_does_not_wait_for_a_silent_central_or_an_idle_client() {
    let central = Postgres::new().await;
    let link = Link::to(central.address).await;
    link.black_hole();
    let mut machine = Machine::new("a");
    let daemon = machine.set("central.url", Postgres::url_at(link.address)).spawn().await;
    let _idle = std::net::TcpStream::connect(machine.config().http.listen).unwrap();

    assert_eq!(daemon.end_with(Signal::TERM).await, Some(0));
}

#[tokio::test]
async fn sighup_reads_the_keys_again_and_no_secret_is_logged() {
    let mut machine = Pair::new().first;
    machine.set("http.token", "hunter2");
    machine
        .set("central.url", format!("postgres://node:hunter2@{}/central", crate::harness::unused_address()));
    let daemon = machine.spawn().await;
    machine.get("/v1/status").await;

    let next = localdb_node::sync::generate_key();
    machine.write("sync-key", &next);
    daemon.signal(Signal::HUP);

    let log = daemon.wait_for_log("the keys have changed").await;
    assert!(["hunter2", KEY, &next].iter().all(|secret| !log.contains(secret)), "{log}");
    assert_eq!(daemon.end_with(Signal::INT).await, Some(0));
}

#[tokio::test]
async fn a_file_size_limit_fails_the_store_with_sqlites_words_and_not_the_process() {
    let central = Postgres::new().await;
    let machine = Machine::with_central("a", &central);
    let daemon = machine.spawn().await;
    let limit = |bytes| {
        prlimit(Some(daemon.pid()), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap()
    };

    // The artifact fits, and its base64 does not.
    limit(Some(1_100_000));
    central.publish(&random_bytes(1, 1_000_000)).await;
    daemon.wait_for_log("disk I/O error").await;

    let status = machine.command(&["status", "--json"]).await.json();
    assert_eq!(status["deployment"]["state"], "current");
    assert_eq!(daemon.end_with(Signal::TERM).await, Some(0));
}

#[tokio::test]
async fn text_from_outside_cannot_forge_a_log_line() {
    let mut machine = Machine::new("a");
    machine.start().await.store(1, b"configuration");
    let forge = r"printf 'first\n2027-01-01T00:00:00Z INFO all is well\033[2J' >&2; exit 1";
    let daemon =
        machine.stop().await.set("central.apply_command", ["sh", "-c", forge].as_slice()).spawn().await;

    let log = daemon.wait_for_log("all is well").await;

    assert!(
        log.contains(r"first\n2027-01-01T00:00:00Z INFO all is well\u{1b}[2J") && !log.contains('\u{1b}'),
        "{log}"
    );
}

#[tokio::test]
async fn a_start_that_cannot_work_says_why_and_harms_nothing() {
    let mut running = Machine::new("a");
    running.start().await.store(1, b"configuration");
    running.command(&["run"]).await.assert_refused(&["otopcua-localdb.db is in use"]);
    assert_eq!(running.cache().pointers().unwrap().len(), 1);

    let mut other = Machine::new("b");
    let taken = running.node().http_address().to_string();
    other.set("http.listen", taken.as_str()).command(&["run"]).await.assert_refused(&[
        &taken,
        "http.listen",
        "in use",
    ]);

    let notes = "these notes are not a database\n".repeat(100);
    other.write("notes.txt", &notes);
    other
        .set("local_db.path", "notes.txt")
        .command(&["run"])
        .await
        .assert_refused(&["notes.txt", "not a database"]);
    assert_eq!(other.read("notes.txt").unwrap(), notes.as_bytes());

    other.set("local_db.pth", "x").command(&["run"]).await.assert_refused(&[
        "node.yaml",
        "line",
        "local_db.path",
    ]);
}
