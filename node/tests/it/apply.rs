//! The apply command and the artifact file, above all when the command fails.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use localdb_node::deployment::DeploymentState;

use crate::harness::{Machine, Postgres, eventually};

fn apply_with(machine: &mut Machine, script: &str) {
    machine.set("central.apply_command", ["sh", "-c", script].as_slice());
}

/// A stopped machine whose cache holds generation 1.
async fn with_cached(bytes: &[u8]) -> Machine {
    let mut machine = Machine::new("a");
    machine.start().await.store(1, bytes);
    machine.stop().await;
    machine
}

#[tokio::test]
async fn the_command_sees_the_new_file_which_keeps_the_old_ones_permissions() {
    let mut machine = with_cached(b"new").await;
    machine.write("run/artifact", "old");
    fs::set_permissions(machine.path("run/artifact"), Permissions::from_mode(0o640)).unwrap();
    apply_with(&mut machine, r#"echo "$(cat) $(cat "${LOCALDB_ARTIFACT_PATH}") $LOCALDB_GENERATION" > seen"#);

    machine.start().await.wait_for_state(DeploymentState::RunningFromCache).await;

    assert_eq!(machine.read("seen").unwrap(), b"new new 1\n");
    assert_eq!(machine.path("run/artifact").metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[tokio::test]
async fn a_failed_apply_puts_the_previous_file_back_caches_nothing_and_is_retried() {
    let central = Postgres::new().await;
    let good = central.publish(b"good").await;
    let mut machine = Machine::with_central("a", &central);
    apply_with(&mut machine, "grep -q good || [ -e lenient ] || { echo 'line 3 is wrong' >&2; exit 4; }");
    machine.start().await.wait_until_cached(&[good]).await;

    let bad = central.publish(b"bad").await;
    let failed = machine.wait_for_state(DeploymentState::ApplyFailed).await;
    assert_eq!((failed.generation, failed.cached_generations), (Some(good), vec![good]));
    assert!(failed.last_error.unwrap().ends_with("failed (exit status: 4): line 3 is wrong"));
    eventually(|| machine.read("run/artifact").unwrap(), |file| file == b"good").await;

    // A restart meanwhile still gives the site the last deployment that worked.
    machine.stop().await.start().await.wait_for(|status| status.deployment.generation == Some(good)).await;
    machine.wait_for_state(DeploymentState::ApplyFailed).await;

    machine.write("lenient", "");
    machine.wait_until_cached(&[bad, good]).await;
    assert!(machine.reasons().is_empty());
}

#[tokio::test]
async fn a_command_that_times_out_is_killed_with_its_children_and_leaves_no_file() {
    let mut machine = with_cached(b"configuration").await;
    apply_with(&mut machine, "sleep 600 & echo $! >> children; wait");
    machine.set("central.apply_timeout", "500ms").start().await;

    let children =
        eventually(|| machine.read("children").unwrap_or_default(), |ids| ids.ends_with(b"\n")).await;
    let failed = machine.wait_for_state(DeploymentState::ApplyFailed).await;
    assert!(failed.last_error.unwrap().contains("timed out after 500ms"));

    let child = String::from_utf8(children).unwrap().lines().next().unwrap().to_owned();
    eventually(|| fs::read(format!("/proc/{child}/cmdline")).unwrap_or_default(), Vec::is_empty).await;
    machine.stop().await;
    eventually(|| machine.list("run"), Vec::is_empty).await;
}

#[tokio::test]
async fn a_secret_passed_to_the_command_stays_out_of_its_reported_output() {
    let mut machine = with_cached(b"configuration").await;
    machine.write("password", "hunter2\n");
    apply_with(&mut machine, "echo cannot log in with ${secret:password} >&2; exit 1");

    let failed = machine.start().await.wait_for_state(DeploymentState::ApplyFailed).await;

    assert!(failed.last_error.unwrap().ends_with("cannot log in with [redacted]"));
}
