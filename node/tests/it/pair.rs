//! Two nodes, started as in production, replicating over loopback gRPC.

use std::time::Duration;

use localdb_node::database::engine_options;
use localdb_node::deployment::DeploymentState;
use localdb_node::deployment::cache::{Cache, SCHEMA, TABLES};
use localdb_node::engine::LocalDb;
use localdb_node::node::{HealthStatus, sync_options};
use localdb_node::sync::{Replicator, generate_key};

use crate::harness::{
    CLUSTER, KEY, Link, Machine, PATIENCE, Pair, Postgres, artifact, converged, deployment, eventually,
    random_bytes,
};

const MIB: usize = 1024 * 1024;

#[tokio::test(flavor = "multi_thread")]
async fn what_either_node_caches_reaches_the_other() {
    for transport in ["tls", "h2c"] {
        let mut pair = Pair::new();
        pair.first.set("local_db.transport", transport);
        pair.second.set("local_db.transport", transport);
        pair.start().await;

        pair.first.store(1, &random_bytes(1, 3 * MIB));
        pair.assert_converged(&TABLES).await;
        pair.second.store(2, &random_bytes(2, MIB));
        pair.assert_converged(&TABLES).await;

        assert_eq!(pair.first.node().status().sync.peer.as_deref(), Some("site-a-2"));
    }
}

/// The control for the test above: the same parts, put together by hand, with and without registration.
#[tokio::test(flavor = "multi_thread")]
async fn the_convergence_assertion_fails_when_the_tables_are_not_registered() {
    async fn assemble(machine: &Machine, registered: &[&str]) -> (LocalDb, Replicator) {
        let config = machine.config();
        let db = LocalDb::open(&config.local_db.path, engine_options(&config)).unwrap();
        db.execute_batch(SCHEMA).unwrap();
        db.execute_batch("CREATE TABLE marker (name TEXT NOT NULL PRIMARY KEY)").unwrap();
        ["marker"].iter().chain(registered).for_each(|table| db.register(table).unwrap());
        (db.clone(), Replicator::start(db, sync_options(&config)).await.unwrap())
    }

    for (registered, converges) in [(TABLES.as_slice(), true), (&[], false)] {
        let pair = Pair::new();
        let (first, second) =
            (assemble(&pair.first, registered).await, assemble(&pair.second, registered).await);
        Cache::new(first.0.clone(), CLUSTER).store(&deployment(1), &artifact(b"configuration")).unwrap();

        // Once a later write has arrived, whatever was going to replicate has.
        first.0.execute_batch("INSERT INTO marker VALUES ('after the artifact')").unwrap();
        converged([&first.0, &second.0], &["marker"], PATIENCE).await.unwrap();

        assert_eq!(converged([&first.0, &second.0], &TABLES, Duration::ZERO).await.is_ok(), converges);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_boots_from_a_copy_that_arrives_after_it_started() {
    let central = Postgres::new().await;
    let mut pair = Pair::new();
    pair.first.set("central.url", central.url());
    pair.second.set("central.url", Postgres::url_at(crate::harness::unused_address()));
    pair.start().await;
    pair.second.wait_for_state(DeploymentState::Stale).await;

    let bytes = random_bytes(3, MIB);
    let generation = central.publish(&bytes).await;

    assert_eq!(
        pair.second.wait_for_state(DeploymentState::RunningFromCache).await.generation,
        Some(generation)
    );
    assert!(pair.second.read("run/artifact").unwrap() == bytes);
    assert_eq!(pair.second.node().status().sync.counters.rows_sent, 0, "it stored the artifact again");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_third_deployment_removes_the_first_on_both_though_only_one_pruned() {
    let central = Postgres::new().await;
    let mut pair = Pair::new();
    pair.first.set("central.url", central.url());
    pair.start().await;

    let mut kept = Vec::new();
    for seed in 0..3 {
        kept.insert(0, central.publish(&random_bytes(seed, 200_000)).await);
        kept.truncate(2);
        pair.first.wait_until_cached(&kept).await;
        pair.assert_converged(&TABLES).await;
    }

    pair.second.wait_for(|status| status.deployment.cached_generations == kept).await;
    assert_eq!(
        pair.second.count("SELECT count(*) FROM localdb_versions WHERE deleted"),
        3,
        "two chunks, one pointer"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn both_nodes_may_store_one_generation() {
    let central = Postgres::new().await;
    let generation = central.publish(&random_bytes(4, MIB)).await;
    let mut pair = Pair::new();

    // Each stores it alone, and then they meet.
    pair.second.set("central.url", central.url()).start().await.wait_until_cached(&[generation]).await;
    pair.second.stop().await;
    pair.first.set("central.url", central.url()).start().await.wait_until_cached(&[generation]).await;
    pair.second.start().await;

    pair.assert_converged(&TABLES).await;
    let cache = pair.second.cache();
    assert!(cache.is_intact(&cache.pointers().unwrap()[0]).unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_generation_that_the_peer_stored_is_not_written_again() {
    let central = Postgres::new().await;
    let generation = central.publish(&random_bytes(5, MIB)).await;
    let mut pair = Pair::new();
    pair.first.set("central.url", central.url());
    pair.start().await;
    pair.assert_converged(&TABLES).await;

    pair.second
        .stop()
        .await
        .set("central.url", central.url())
        .start()
        .await
        .wait_until_cached(&[generation])
        .await;
    // The keeper works in order, so once it has stored the next one it is done with this one.
    let next = central.publish(b"next").await;
    pair.second.wait_until_cached(&[next, generation]).await;

    let epoch = pair.second.node().status().sync.epoch;
    let own = format!("SELECT count(*) FROM localdb_versions WHERE printf('%016x', epoch) = '{epoch}'");
    assert!(pair.second.count(&own) <= 2, "it wrote more than the small deployment's chunk and pointer");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_peer_degrades_health_until_it_is_back() {
    let mut pair = Pair::new();
    pair.start().await;

    pair.first.stop().await;
    pair.second.wait_for_reason("peer_disconnected").await;
    assert_eq!(pair.second.get("/health/ready").await.status(), 200);

    pair.first.start().await;
    pair.second.wait_for(|status| status.health.status == HealthStatus::Healthy).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_with_no_key_runs_with_sync_closed_and_opens_it_when_the_key_appears() {
    let mut pair = Pair::new();
    std::fs::remove_file(pair.first.path("sync-key")).unwrap();
    pair.first.start().await.wait_for_reason("sync_closed").await;
    pair.second.start().await;

    pair.first.write("sync-key", KEY);
    pair.wait_until_connected().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_rotate_without_a_restart() {
    let mut pair = Pair::new();
    pair.first.start().await;
    let next = generate_key();

    // The first node is told, in its configuration, to accept the key that the second has moved to.
    pair.second.write("sync-key", &next);
    pair.second.start().await.wait_for(|status| status.sync.counters.auth_failures > 0).await;
    pair.first.set("local_db.also_accept_api_key", next.as_str());
    pair.second.set("local_db.also_accept_api_key", KEY);
    pair.wait_until_connected().await;

    // Then both drop the old key, and a node that still has it is refused.
    pair.first.write("sync-key", &next);
    pair.first.set("local_db.also_accept_api_key", ()).node().reload_keys();
    pair.second.stop().await.set("local_db.also_accept_api_key", ()).write("sync-key", KEY);
    let refused = pair.second.start().await.wait_for(|status| status.sync.counters.auth_failures > 0).await;
    assert!(refused.sync.last_error.unwrap().contains("key mismatch"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_key_file_does_not_replace_a_working_key() {
    let mut pair = Pair::new();
    pair.start().await;

    pair.first.write("sync-key", "");
    pair.first.wait_for_reason("keys_not_reloaded").await;
    pair.second.stop().await.start().await;
    pair.wait_until_connected().await;

    pair.first.write("sync-key", KEY);
    eventually(|| pair.first.reasons(), Vec::is_empty).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_has_not_yet_heard_of_newer_deployments_does_not_bring_back_a_pruned_one() {
    let central = Postgres::new().await;
    let first = central.publish(b"first").await;
    let link = Link::to(central.address).await;
    let mut pair = Pair::new();
    pair.first.set("central.url", central.url());
    pair.second.set("central.url", Postgres::url_at(link.address));
    pair.start().await;
    pair.first.wait_until_cached(&[first]).await;
    pair.second.wait_until_cached(&[first]).await;
    pair.assert_converged(&TABLES).await;
    let writes = pair.second.db().changes().borrow().writes;

    // Two deployments reach the second node in one round, while its own link to central is silent.
    link.black_hole();
    let port = pair.first.config().local_db.sync_listen_port;
    pair.first.stop().await.set("local_db.sync_listen_port", 0).start().await;
    let second = central.publish(b"second").await;
    pair.first.wait_until_cached(&[second, first]).await;
    let third = central.publish(b"third").await;
    pair.first.wait_until_cached(&[third, second]).await;
    pair.first.stop().await.set("local_db.sync_listen_port", port).start().await;

    let behind = pair.second.wait_for(|status| status.deployment.cached_generations == [third, second]).await;
    pair.second.wait_for_reason("central_unreachable").await;
    assert_eq!(behind.deployment.generation, Some(first), "a new deployment needs central");
    assert_eq!(pair.second.db().changes().borrow().writes, writes);
}
