//! A site on loopback: real `localdb-node` processes, and the stub historian.

mod historian;
mod node;
mod process;
mod sender;

use std::sync::LazyLock;

use anyhow::Result;
use reqwest::Client;
use serde_json::json;

pub use self::historian::Historian;
pub use self::node::Node;
pub use self::process::{program, run};
use crate::machine::unused_address;

static HTTP: LazyLock<Client> = LazyLock::new(|| {
    // This fails only if a provider is installed already.
    let _ = localdb_node::crypto::provider().as_ref().clone().install_default();
    Client::builder().no_proxy().tls_certs_only([]).build().expect("the client's settings are valid")
});

/// Two nodes, not yet started. They store alarms, and send none until one is made Primary.
pub fn pair(historian: &Historian) -> Result<(Node, Node)> {
    let (key, address) = (localdb_node::sync::generate_key(), unused_address()?);
    let node = |name, local_db| {
        Node::new(
            name,
            json!({
                "local_db": local_db,
                "redundancy": {"mode": "external"},
                "alarm_historian": historian.settings(),
            }),
        )
    };
    let listens =
        json!({"api_key": key, "sync_listen_address": address.ip(), "sync_listen_port": address.port()});
    Ok((node("first", listens)?, node("second", json!({"api_key": key, "peer_address": address}))?))
}

/// The same, started and connected.
pub async fn connected_pair(historian: &Historian) -> Result<(Node, Node)> {
    let (mut first, mut second) = pair(historian)?;
    first.start().await?;
    second.start().await?;
    first.until("the pair to connect", |status| status.sync.connected).await?;
    Ok((first, second))
}
