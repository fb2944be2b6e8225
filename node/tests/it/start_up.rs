//! What `Node::start` sets up, and what it leaves off.

use std::os::unix::fs::PermissionsExt;

use localdb_node::deployment::DeploymentState;
use localdb_node::node::HealthStatus;
use localdb_node::running::Node;
use serde_json::{Value, json};

use crate::harness::{Machine, Pair};

#[tokio::test]
async fn exactly_these_tables_replicate() {
    let mut machine = Machine::new("a");
    machine.start().await;

    let tables: Vec<_> =
        machine.db().tables().into_iter().map(|table| (table.name, table.key.join(", "))).collect();
    let expected = [
        ("alarm_sf_delivered", "id"),
        ("alarm_sf_events", "id"),
        ("deployment_artifacts", "cluster_id, generation, chunk_index"),
        ("deployment_pointer", "cluster_id, generation"),
    ];
    assert_eq!(tables, expected.map(|(name, key)| (name.to_owned(), key.to_owned())));
}

#[tokio::test]
async fn replication_is_off_by_default() {
    let mut machine = Machine::new("a");
    machine.start().await.wait_for_state(DeploymentState::None).await;

    let status: Value = machine.get("/v1/status").await.json().await.unwrap();
    assert_eq!(machine.driver().replicator.listen_address(), None);
    assert_eq!((&status["sync"]["connected"], &status["sync"]["peer"]), (&json!(false), &Value::Null));
    assert_eq!(status["health"], json!({ "status": "healthy", "reasons": [] }));
    assert_eq!(machine.get("/health/active").await.status(), 200);
}

#[tokio::test]
async fn an_admin_only_node_has_no_database_and_no_sync_listener() {
    let mut machine = Pair::new().first;
    machine.set("node.roles", ["admin"].as_slice()).start().await;

    assert_eq!(machine.list("data"), ["http-token"]);
    assert!(std::net::TcpStream::connect(machine.config().local_db.sync_listen().unwrap()).is_err());
    assert_eq!(machine.node().status().health.status, HealthStatus::Healthy);
    assert_eq!(machine.get("/v1/status").await.status(), 200);
    assert_eq!(machine.get("/v1/deployment/artifact").await.status(), 409);
    assert_eq!(machine.get("/health/active").await.status(), 503);
}

#[tokio::test]
async fn http_is_still_up_when_the_sync_listener_is_on() {
    let mut machine = Pair::new().first;
    machine.start().await;

    std::net::TcpStream::connect(machine.config().local_db.sync_listen().unwrap()).unwrap();
    assert_eq!(machine.get("/healthz").await.status(), 200);
    assert_eq!(machine.get("/v1/status").await.status(), 200);
}

#[tokio::test]
async fn files_are_private_and_the_generated_token_outlives_a_restart() {
    let mut machine = Machine::new("a");
    machine.start().await.store(1, b"configuration");
    let token = machine.read("data/http-token").unwrap();
    machine.stop().await.start().await.wait_for_state(DeploymentState::RunningFromCache).await;

    assert_eq!(machine.read("data/http-token").unwrap(), token);
    for name in machine.list("data").iter().map(|name| format!("data/{name}")).chain(["run/artifact".into()])
    {
        assert_eq!(machine.path(&name).metadata().unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
}

#[tokio::test]
async fn a_start_that_fails_frees_the_database() {
    let mut machine = Pair::new().first;
    let address = machine.config().local_db.sync_listen().unwrap();
    let _squatter = std::net::TcpListener::bind(address).unwrap();

    let error = Node::start(machine.config()).await.err().unwrap();
    assert!(format!("{error:#}").contains(&address.to_string()), "{error:#}");

    machine.set("local_db.sync_listen_port", 0).set("http.listen", "127.0.0.1:0").start().await;
}
