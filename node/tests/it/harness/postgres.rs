//! Central SQL, on a throw-away PostgreSQL server.

use std::net::SocketAddr;

use localdb_node::deployment::{CENTRAL_SCHEMA, Central, CentralUrl};
use scratch_postgres::Server;

use super::{CLUSTER, artifact, unused_address};

pub struct Postgres {
    pub address: SocketAddr,
    server: Server,
}

impl Postgres {
    /// Running, with central's schema.
    pub async fn new() -> Self {
        let address = unused_address();
        let server = Server::new(address, &["fsync=off", "shared_buffers=8MB"]).await.unwrap();
        let postgres = Self { address, server };
        postgres.execute(CENTRAL_SCHEMA).await;
        postgres
    }

    pub async fn start(&mut self) {
        self.server.start().await.unwrap();
    }

    pub fn stop(&mut self) {
        self.server.stop().unwrap();
    }

    pub async fn restart_with_tls(&mut self, certificate_pem: &str, key_pem: &str) {
        self.server.write_file("server.crt", certificate_pem).unwrap();
        self.server.write_file("server.key", key_pem).unwrap();
        self.execute("ALTER SYSTEM SET ssl = on").await;
        self.stop();
        self.start().await;
    }

    /// Admits only those that these lines of `pg_hba.conf` name.
    pub async fn restart_admitting(&mut self, lines: &str) {
        self.server.write_file("pg_hba.conf", lines).unwrap();
        self.stop();
        self.start().await;
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    pub fn url_at(address: SocketAddr) -> String {
        Server::url_at(address)
    }

    pub async fn central(&self, cluster_id: &str) -> Central {
        Central::connect(&CentralUrl::parse(&self.url(), |path| path.into()).unwrap(), cluster_id)
            .await
            .unwrap()
    }

    /// Returns the generation.
    pub async fn publish(&self, bytes: &[u8]) -> i64 {
        self.central(CLUSTER).await.publish("release", "revision", &artifact(bytes)).await.unwrap()
    }

    pub async fn client(&self) -> tokio_postgres::Client {
        self.server.client().await.unwrap()
    }

    pub async fn execute(&self, sql: &str) {
        self.client().await.batch_execute(sql).await.unwrap();
    }
}
