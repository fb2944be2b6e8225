//! Central SQL, where deployments are published.

use std::fmt;

use anyhow::Context;
use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, NoTls};

use crate::{EventKind, Result, Rig, SQL, assets};

/// The bytes of a deployment.
#[derive(Clone, PartialEq, Eq)]
pub struct Artifact(Bytes);

impl Artifact {
    pub fn random(len: usize) -> Self {
        Self::seeded(rand::random(), len)
    }

    pub fn seeded(seed: u64, len: usize) -> Self {
        let mut bytes = vec![0; len];
        StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
        bytes.into()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn sha256(&self) -> String {
        hex::encode(Sha256::digest(&self.0))
    }
}

impl From<Vec<u8>> for Artifact {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl fmt::Debug for Artifact {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Artifact({} bytes, SHA-256 {})", self.0.len(), self.sha256())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    pub cluster_id: String,
    pub deployment_id: String,
    pub sha256: String,
    pub generation: i64,
    pub size_bytes: usize,
}

#[derive(Clone)]
pub struct Central {
    pub(crate) rig: Rig,
}

impl Central {
    /// Makes the artifact the cluster's current deployment.
    pub async fn publish(&self, cluster: &str, artifact: Artifact) -> Result<Published> {
        let sha256 = artifact.sha256();
        let deployment_id = format!("deployment-{}", &sha256[..12]);
        let action = format!("publish {deployment_id} to {cluster}");
        let insert = async {
            let statement = "INSERT INTO deployment (cluster_id, deployment_id, revision_hash, artifact) \
                             VALUES ($1, $2, $3, $4) RETURNING generation";
            let client = self.connect().await?;
            let row =
                client.query_one(statement, &[&cluster, &deployment_id, &sha256, &artifact.bytes()]).await;
            Ok(row.and_then(|row| row.try_get(0)).context("publishing a deployment")?)
        };
        let generation = self.rig.record(EventKind::Operation, action, &[SQL], insert).await?;
        let size_bytes = artifact.bytes().len();
        Ok(Published { cluster_id: cluster.to_owned(), deployment_id, sha256, generation, size_bytes })
    }

    pub(crate) async fn connect(&self) -> Result<Client> {
        let login = login();
        let mut config = Config::new();
        config
            .host("127.0.0.1")
            .port(self.rig.host_port(SQL)?)
            .ssl_mode(SslMode::Disable)
            .password(password());
        config.user(login.get_user().unwrap_or_default()).dbname(login.get_dbname().unwrap_or_default());
        let (client, connection) = config.connect(NoTls).await.context("connecting to central SQL")?;
        tokio::spawn(connection);
        Ok(client)
    }
}

/// The rig logs in as the nodes do.
fn login() -> Config {
    assets::secret("site-a-1-central-url").parse().expect("the compiled-in URL is valid")
}

pub(crate) fn password() -> String {
    String::from_utf8_lossy(login().get_password().unwrap_or_default()).into_owned()
}
