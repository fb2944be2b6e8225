//! Two machines that replicate over loopback gRPC.

use std::collections::BTreeMap;
use std::time::Duration;

use localdb_node::engine::{self, LocalDb};
use rusqlite::types::ValueRef;
use sha2::{Digest, Sha256};

use super::{Machine, PATIENCE, unused_address, within};

pub const KEY: &str = "3f1c9a7e5b2d4086c1e7a9035d8f6b42e0a4c8d2b6f1937ac5e08d4b2a6f7c19";

pub struct Pair {
    /// Listens.
    pub first: Machine,
    /// Dials.
    pub second: Machine,
}

impl Pair {
    /// Configured and not started. Each machine reads its key from the file `sync-key`.
    pub fn new() -> Self {
        let (mut first, mut second) = (Machine::new("site-a-1"), Machine::new("site-a-2"));
        let address = unused_address();
        first.set("local_db.sync_listen_address", address.ip().to_string());
        first.set("local_db.sync_listen_port", address.port());
        second.set("local_db.peer_address", address.to_string());
        for machine in [&mut first, &mut second] {
            machine.write("sync-key", format!("{KEY}\n"));
            machine.set("local_db.api_key", "${secret:sync-key}").set("local_db.max_batch_size", 16);
        }
        Self { first, second }
    }

    /// Starts both, and waits until they have met.
    pub async fn start(&mut self) {
        self.first.start().await;
        self.second.start().await;
        self.wait_until_connected().await;
    }

    pub async fn wait_until_connected(&self) {
        self.first.wait_for(|status| status.sync.connected).await;
        self.second.wait_for(|status| status.sync.connected).await;
    }

    pub async fn assert_converged(&self, tables: &[&str]) {
        converged([self.first.db(), self.second.db()], tables, PATIENCE).await.unwrap();
    }
}

/// Waits until both files hold the same rows in `tables`, with the same last writes. Empty tables prove nothing.
pub async fn converged(copies: [&LocalDb; 2], tables: &[&str], patience: Duration) -> Result<(), String> {
    let look = || copies.map(|db| contents(db, tables));
    let agree =
        |[first, second]: &[Contents; 2]| first == second && first.values().any(|(rows, _)| *rows > 0);
    within(patience, look, agree)
        .await
        .map(drop)
        .map_err(|last| format!("the copies differ or are empty: {last:#?}"))
}

/// The row count and digest of each table, and of its rows' versions.
type Contents = BTreeMap<String, (usize, String)>;

fn contents(db: &LocalDb, tables: &[&str]) -> Contents {
    let selects = tables.iter().flat_map(|table| {
        [
            format!("SELECT * FROM {table}"),
            format!("SELECT * FROM localdb_versions WHERE table_name = '{table}'"),
        ]
    });
    let digest = |reader: &rusqlite::Connection, select: &str| -> engine::Result<(usize, String)> {
        let mut statement = reader.prepare(select)?;
        let columns = statement.column_count();
        let row_hash = |row: &rusqlite::Row| {
            let hash = (0..columns).fold(Sha256::new(), |hash, column| match row.get_ref_unwrap(column) {
                ValueRef::Text(bytes) => hash.chain_update(Sha256::digest(bytes)),
                other => hash.chain_update(format!("{other:?}")),
            });
            Ok(hex::encode(hash.finalize()))
        };
        let mut rows: Vec<String> = statement.query_map([], row_hash)?.collect::<Result<_, _>>()?;
        rows.sort();
        Ok((rows.len(), hex::encode(Sha256::digest(rows.concat()))))
    };
    db.read(|reader| selects.map(|select| digest(reader, &select).map(|found| (select, found))).collect())
        .unwrap()
}
