//! The cache's tables, and booting from them with no central.

use localdb_node::deployment::{CHUNK_BYTES, DeploymentState};
use localdb_node::node::HealthStatus;
use sha2::{Digest, Sha256};

use crate::harness::{Machine, random_bytes};

#[tokio::test]
async fn artifacts_around_the_chunk_size_survive_a_restart() {
    let mut machine = Machine::new("a");
    machine.start().await;
    for (generation, (length, chunks)) in (1..).zip([(0, 1), (1, 1), (CHUNK_BYTES, 1), (CHUNK_BYTES + 1, 2)])
    {
        let bytes = random_bytes(0, length);
        machine.store(generation, &bytes);
        let stored = machine
            .count(&format!("SELECT count(*) FROM deployment_artifacts WHERE generation = {generation}"));
        assert_eq!(stored, chunks);

        let booted =
            machine.stop().await.start().await.wait_for_state(DeploymentState::RunningFromCache).await;
        assert_eq!(booted.sha256, Some(hex::encode(Sha256::digest(&bytes))));
        assert!(machine.read("run/artifact").unwrap() == bytes);
        assert!(machine.get("/v1/deployment/artifact").await.bytes().await.unwrap() == bytes);
    }
}

#[tokio::test]
async fn booting_from_the_cache_degrades_health_and_writes_nothing() {
    let mut machine = Machine::new("a");
    machine.start().await.store(1, b"configuration");
    let before = machine.cache().pointers().unwrap();

    let status = machine.stop().await.start().await.wait_for_reason("running_from_cache").await;

    assert_eq!((status.health.status, status.deployment.fell_back), (HealthStatus::Degraded, false));
    assert_eq!(machine.cache().pointers().unwrap(), before);
}

#[tokio::test]
async fn any_damage_to_the_newest_generation_falls_back_to_the_older() {
    for damage in [
        "UPDATE deployment_artifacts SET chunk_base64 = 'AAAA' || substr(chunk_base64, 5) WHERE chunk_index = 1",
        "UPDATE deployment_artifacts SET chunk_base64 = '!' WHERE chunk_index = 1",
        "UPDATE deployment_artifacts SET chunk_base64 = chunk_base64 || 'AAAA' WHERE chunk_index = 0",
        "UPDATE deployment_artifacts SET chunk_base64 = x'ff' WHERE chunk_index = 1",
        "UPDATE deployment_artifacts SET chunk_count = 4 WHERE true",
        "DELETE FROM deployment_artifacts WHERE chunk_index = 1",
        "DELETE FROM deployment_artifacts WHERE chunk_index = 2",
        "DELETE FROM deployment_artifacts WHERE true",
        "UPDATE deployment_pointer SET artifact_sha256 = x'ff' WHERE true",
    ] {
        let mut machine = Machine::new("a");
        machine.start().await.store(1, b"older");
        machine.store(2, &random_bytes(2, 3 * CHUNK_BYTES));
        machine.execute(&format!("{damage} AND generation = 2"));

        let booted =
            machine.stop().await.start().await.wait_for_state(DeploymentState::RunningFromCache).await;

        assert_eq!((booted.generation, booted.fell_back), (Some(1), true), "{damage}");
        assert!(booted.last_error.unwrap().contains("generation 2 is damaged"), "{damage}");
        assert_eq!(machine.read("run/artifact").unwrap(), b"older");
    }
}

#[tokio::test]
async fn with_nothing_that_verifies_the_node_is_stale_and_applies_nothing() {
    let mut machine = Machine::new("a");
    machine.set("central.apply_command", ["touch", "applied"].as_slice());
    machine.start().await.wait_for_state(DeploymentState::None).await;
    machine.store(1, &random_bytes(1, 2 * CHUNK_BYTES));
    machine.execute("DELETE FROM deployment_artifacts WHERE chunk_index = 1");

    let stale = machine.stop().await.start().await.wait_for_state(DeploymentState::Stale).await;

    assert_eq!((stale.generation, machine.read("run/artifact"), machine.read("applied")), (None, None, None));
    assert_eq!(machine.get("/v1/deployment/artifact").await.status(), 404);
    assert_eq!(machine.reasons(), ["stale"]);
}

#[tokio::test]
async fn a_store_that_fails_at_the_pointer_leaves_no_chunks() {
    let mut machine = Machine::new("a");
    machine.start().await;
    machine.execute(
        "CREATE TRIGGER fail BEFORE INSERT ON deployment_pointer BEGIN SELECT RAISE(ABORT, 'no'); END",
    );

    machine
        .cache()
        .store(&crate::harness::deployment(1), &crate::harness::artifact(b"configuration"))
        .unwrap_err();

    assert_eq!(machine.count("SELECT count(*) FROM deployment_artifacts"), 0);
}

#[tokio::test]
async fn a_lagging_store_removes_nothing_newer_and_pruning_nothing_writes_nothing() {
    let mut machine = Machine::new("a");
    machine.start().await;
    for generation in [5, 6, 4] {
        machine.store(generation, b"configuration");
    }
    let generations =
        || Vec::from_iter(machine.cache().pointers().unwrap().iter().map(|kept| kept.deployment.generation));
    assert_eq!(generations(), [6, 5, 4]);

    machine.cache().prune(6).unwrap();
    assert_eq!(generations(), [6, 5]);

    let writes = machine.db().changes().borrow().writes;
    machine.cache().prune(6).unwrap();
    machine.store(6, b"configuration");
    assert_eq!(machine.db().changes().borrow().writes, writes);
}
