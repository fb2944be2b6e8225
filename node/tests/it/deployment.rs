//! A node following a real central SQL through outages, damage and restores.

use localdb_node::deployment::DeploymentState;
use localdb_node::node::HealthStatus;

use crate::harness::{Link, Machine, Postgres, artifact, eventually, random_bytes};

#[tokio::test]
async fn each_deployment_is_applied_and_the_newest_two_are_kept() {
    let central = Postgres::new().await;
    let mut machine = Machine::with_central("a", &central);
    machine.start().await.wait_for(|status| status.deployment.central_connected).await;
    assert_eq!(machine.node().status().deployment.state, DeploymentState::None);

    // The last is a rollback to the first, and the second is longer than one download slice.
    let mut kept = Vec::new();
    for bytes in [Vec::new(), random_bytes(1, 2 * 1024 * 1024 + 1), Vec::new()] {
        kept.insert(0, central.publish(&bytes).await);
        kept.truncate(2);
        machine.wait_until_cached(&kept).await;
        assert!(machine.read("run/artifact").unwrap() == bytes);
    }
    assert_eq!(machine.count("SELECT count(DISTINCT generation) FROM deployment_artifacts"), 2);
    assert_eq!((machine.reasons(), machine.list("run")), (vec![], vec!["artifact".to_owned()]));
}

#[tokio::test]
async fn polling_finds_a_deployment_that_sent_no_notification_and_other_clusters_are_ignored() {
    let central = Postgres::new().await;
    let mut machine = Machine::with_central("a", &central);
    machine.start().await.wait_for(|status| status.deployment.central_connected).await;

    central.central("site-b").await.publish("theirs", "revision", &artifact(b"theirs")).await.unwrap();
    central.execute("ALTER TABLE deployment DISABLE TRIGGER deployment_activate").await;
    central.execute("INSERT INTO deployment VALUES ('site-a', 7, 'quiet', 'revision', 'ours')").await;

    machine.wait_until_cached(&[7]).await;
}

#[tokio::test]
async fn with_central_down_the_node_boots_from_its_cache_and_is_current_when_central_returns() {
    let mut central = Postgres::new().await;
    let generation = central.publish(b"configuration").await;
    let mut machine = Machine::with_central("a", &central);
    machine.start().await.wait_until_cached(&[generation]).await;

    central.stop();
    machine.stop().await.start().await.wait_for_state(DeploymentState::RunningFromCache).await;
    assert_eq!(machine.reasons(), ["running_from_cache", "central_unreachable"]);

    central.start().await;
    assert_eq!(machine.wait_until_cached(&[generation]).await.counters.applies, 1, "it was applied again");
    assert_eq!(machine.node().status().health.status, HealthStatus::Healthy);
}

#[tokio::test]
async fn a_central_that_goes_silent_is_noticed_and_does_not_hold_up_a_boot() {
    let central = Postgres::new().await;
    let first = central.publish(b"first").await;
    let link = Link::to(central.address).await;
    let mut machine = Machine::new("a");
    machine
        .set("central.url", Postgres::url_at(link.address))
        .start()
        .await
        .wait_until_cached(&[first])
        .await;

    link.black_hole();
    let second = central.publish(b"second").await;
    assert_eq!(machine.wait_for_reason("central_unreachable").await.deployment.generation, Some(first));

    let booted = machine.stop().await.start().await.wait_for_state(DeploymentState::RunningFromCache).await;
    assert_eq!(booted.generation, Some(first));

    link.heal();
    machine.wait_until_cached(&[second, first]).await;
}

#[tokio::test]
async fn damaged_generations_are_stored_again_when_central_returns() {
    let mut central = Postgres::new().await;
    let mut machine = Machine::with_central("a", &central);
    let older = central.publish(b"older").await;
    machine.start().await.wait_until_cached(&[older]).await;
    let newer = central.publish(b"newer").await;
    machine.wait_until_cached(&[newer, older]).await;

    central.stop();
    machine.wait_for_reason("central_unreachable").await;
    machine.execute("UPDATE deployment_artifacts SET chunk_base64 = 'AAAA'");
    machine.stop().await.start().await.wait_for_state(DeploymentState::Stale).await;

    central.start().await;
    let cache = machine.cache();
    let intact =
        || Vec::from_iter(cache.pointers().unwrap().iter().map(|pointer| cache.is_intact(pointer).unwrap()));
    eventually(intact, |intact| intact == &[true, true]).await;
    eventually(|| machine.reasons(), Vec::is_empty).await;
}

#[tokio::test]
async fn a_failed_store_does_not_fail_the_apply_and_is_retried_even_without_central() {
    let mut central = Postgres::new().await;
    let mut machine = Machine::with_central("a", &central);
    machine.start().await;
    machine.execute(
        "CREATE TRIGGER fail BEFORE INSERT ON deployment_pointer BEGIN SELECT RAISE(ABORT, 'no'); END",
    );

    let generation = central.publish(b"configuration").await;
    let status = machine.wait_for_reason("cache_store_failed").await.deployment;
    assert_eq!((status.state, status.cached_generations), (DeploymentState::Current, vec![]));
    assert_eq!(machine.read("run/artifact").unwrap(), b"configuration");

    central.stop();
    machine.wait_for_reason("central_unreachable").await;
    machine.execute("DROP TRIGGER fail");
    machine.wait_until_cached(&[generation]).await;
    assert_eq!(machine.reasons(), ["central_unreachable"]);
}

#[tokio::test]
async fn after_central_is_restored_a_higher_generation_goes_only_once_the_current_one_is_applied() {
    let central = Postgres::new().await;
    let restored = central.publish(b"restored").await;
    let mut machine = Machine::with_central("a", &central);
    machine.set("central.apply_command", ["test", "!", "-e", "refuse"].as_slice());
    machine.start().await.wait_until_cached(&[restored]).await;
    let older = central.publish(b"older").await;
    machine.wait_until_cached(&[older, restored]).await;
    let newer = central.publish(b"newer").await;
    machine.wait_until_cached(&[newer, older]).await;

    machine.write("refuse", "");
    central.execute(&format!("DELETE FROM deployment WHERE generation > {restored}")).await;
    let failing = machine.wait_for(|status| status.deployment.counters.apply_failures > 1).await.deployment;
    assert_eq!((failing.generation, failing.cached_generations), (Some(newer), vec![newer, older]));

    std::fs::remove_file(machine.path("refuse")).unwrap();
    machine.wait_until_cached(&[restored]).await;
    assert!(central.publish(b"next").await > newer);
}

#[tokio::test]
async fn a_higher_generation_that_central_knows_when_asked_again_is_kept() {
    let central = Postgres::new().await;
    central.execute("INSERT INTO deployment VALUES ('site-a', 1, 'release-1', 'revision', 'first')").await;
    let mut machine = Machine::with_central("a", &central);
    machine.set(
        "central.apply_command",
        ["sh", "-c", "touch began; until [ -e go ]; do sleep 0.05; done"].as_slice(),
    );
    machine.start().await;
    eventually(|| machine.read("began"), Option::is_some).await;

    // While this node is still applying the first, its peer applies the second and replicates it.
    central.execute("INSERT INTO deployment VALUES ('site-a', 2, 'release-2', 'revision', 'second')").await;
    machine.store(2, b"second");
    let replicated = machine.cache().pointers().unwrap().remove(0);
    machine.write("go", "");

    machine.wait_until_cached(&[2, 1]).await;
    assert_eq!(machine.cache().pointers().unwrap()[0], replicated);
}

#[tokio::test]
async fn an_empty_central_changes_nothing() {
    let central = Postgres::new().await;
    let generation = central.publish(b"configuration").await;
    let mut machine = Machine::with_central("a", &central);
    machine.start().await.wait_until_cached(&[generation]).await;

    central.execute("DELETE FROM deployment").await;
    let status =
        machine.stop().await.start().await.wait_for(|status| status.deployment.central_connected).await;

    assert_eq!(status.deployment.state, DeploymentState::RunningFromCache);
    assert_eq!(status.deployment.cached_generations, [generation]);
    assert_eq!(machine.read("run/artifact").unwrap(), b"configuration");
}

#[tokio::test]
async fn a_read_replica_that_lags_drops_no_generation() {
    let central = Postgres::new().await;
    let pose_as_replica = "
        INSERT INTO deployment VALUES ('site-a', 1, 'release-1', 'revision', 'first');
        INSERT INTO deployment VALUES ('site-a', 2, 'release-2', 'revision', 'second');
        CREATE FUNCTION public.pg_is_in_recovery() RETURNS boolean LANGUAGE sql AS 'SELECT true';
        ALTER DATABASE postgres SET search_path = public, pg_catalog";
    central.execute(pose_as_replica).await;
    let mut machine = Machine::new("a");
    machine.start().await.store(1, b"first");
    machine.store(3, b"third");
    machine.execute("UPDATE deployment_artifacts SET chunk_base64 = 'AAAA' WHERE generation = 1");

    let cache = machine.stop().await.set("central.url", central.url()).start().await.cache();

    // The oldest generation is mended after the newest has been judged.
    eventually(|| cache.is_intact(&cache.pointers().unwrap().pop().unwrap()).unwrap(), |intact| *intact)
        .await;
    machine.wait_for(|status| status.deployment.cached_generations == [3, 2, 1]).await;
}
