//! Ways to break a node that it reports at once, so that no control waits out a deadline.

use localdb_rig::{Node, Plan, Published, Result, Service};

pub const KEY_SETTING: &str = "local_db.api_key";
pub const RIGHT_KEY: &str = "${secret:sync-key}";
/// Well-formed, and no node's.
pub const STRANGE_KEY: &str = "5d0c7be1a94f4e28b36a71c0d9e8f2435d0c7be1a94f4e28b36a71c0d9e8f243";
pub const SYNC_PORT: u16 = 8083;

/// Gives the node a well-formed key that is not its peer's, from its next start.
pub async fn give_wrong_key(node: &Node) -> Result<()> {
    node.set_secret("wrong-key", STRANGE_KEY).await?;
    node.set(KEY_SETTING, "${secret:wrong-key}").await
}

/// Restarts the node with a wrong key.
pub async fn lock_out(node: &Node) -> Result<()> {
    give_wrong_key(node).await?;
    node.restart().await
}

/// Turns replication off, from the node's next start. It then drains its own queue.
pub async fn unpair(node: &Node) -> Result<()> {
    node.set("local_db.sync_listen_port", 0).await?;
    node.unset("local_db.peer_address").await
}

/// Gives an unreplicated node a sync listener, which makes it one of a pair.
pub fn listen(plan: Plan, node: Service) -> Plan {
    plan.set(node, "local_db.sync_listen_port", SYNC_PORT).set(node, KEY_SETTING, RIGHT_KEY)
}

/// Overwrites the first chunk of a stopped node's artifact with the second, so that the count, the
/// length and the base64 all stay plausible.
pub async fn damage_chunk(node: &Node, published: &Published) -> Result<()> {
    let generation = published.generation;
    let damage = "UPDATE deployment_artifacts
        SET chunk_base64 = (SELECT chunk_base64 FROM deployment_artifacts WHERE generation = ?1 AND chunk_index = 1)
        WHERE generation = ?1 AND chunk_index = 0";
    node.edit_database(move |file| file.execute(damage, [generation]).map(drop)).await
}
