//! A connection to central SQL. Every call has a deadline, because a dead link often says nothing.
//! The server is given deadlines too: it does not notice that a client has left while it waits for a lock.

mod connect;
mod download;
mod options;
mod tls;
mod url;
mod watch;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use bytes::{BufMut, Bytes, BytesMut};
use futures::{SinkExt, StreamExt};
use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::Notify;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Row};
use tokio_util::task::AbortOnDropHandle;

pub use self::url::CentralUrl;
pub(super) use self::watch::{Answer, watch};
use super::{Artifact, Deployment};

/// What central's database needs. Running it again changes nothing.
pub const CENTRAL_SCHEMA: &str = include_str!("../../../../docker/central/schema.sql");

const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
const SLICE_TIMEOUT: Duration = Duration::from_secs(30);
/// The server writes the whole artifact only after the last slice, and may wait for another publisher first.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(300);

/// Cut short here too, for a table that lacks the schema's check. The driver would buffer any length.
const DEPLOYMENT_COLUMNS: &str = "generation, left(deployment_id, 1024), left(revision_hash, 1024)";

/// A row of central's `deployment` table, less the artifact.
#[derive(Clone, Debug, Serialize)]
pub struct Activation {
    #[serde(flatten)]
    pub deployment: Deployment,
    pub bytes: i32,
    pub activated_at: Option<Timestamp>,
}

/// One cluster's view of central.
pub struct Central {
    client: Client,
    cluster_id: String,
    /// Signalled by a NOTIFY for this cluster, and when the connection ends.
    news: Arc<Notify>,
    _connection: AbortOnDropHandle<()>,
}

impl Central {
    /// The cluster's activations, newest first.
    pub async fn list(&self, limit: u32) -> anyhow::Result<Vec<Activation>> {
        let select = &format!(
            "SELECT {DEPLOYMENT_COLUMNS}, octet_length(artifact), activated_at
             FROM deployment WHERE cluster_id = $1 ORDER BY generation DESC LIMIT $2"
        );
        let rows =
            within(QUERY_TIMEOUT, self.client.query(select, &[&self.cluster_id, &i64::from(limit)])).await?;
        let activation = |row: &Row| {
            let activated_at = row.try_get::<_, SystemTime>(4).ok().and_then(|time| time.try_into().ok());
            Ok(Activation { deployment: deployment(row)?, bytes: row.try_get(3)?, activated_at })
        };
        rows.iter().map(activation).collect()
    }

    pub(super) async fn find(&self, generation: i64) -> anyhow::Result<Option<Deployment>> {
        let select =
            &format!("SELECT {DEPLOYMENT_COLUMNS} FROM deployment WHERE cluster_id = $1 AND generation = $2");
        let row =
            within(QUERY_TIMEOUT, self.client.query_opt(select, &[&self.cluster_id, &generation])).await?;
        row.as_ref().map(deployment).transpose()
    }

    /// Whether this server is a read replica, which may not have the newest generations yet.
    pub(super) async fn is_replica(&self) -> anyhow::Result<bool> {
        Ok(within(QUERY_TIMEOUT, self.client.query_one("SELECT pg_is_in_recovery()", &[]))
            .await?
            .try_get(0)?)
    }

    /// Activates an artifact, and returns the generation that central gave it.
    pub async fn publish(
        &self,
        deployment_id: &str,
        revision_hash: &str,
        artifact: &Artifact,
    ) -> anyhow::Result<i64> {
        self.execute("BEGIN ISOLATION LEVEL READ COMMITTED; LOCK TABLE deployment IN ROW EXCLUSIVE MODE")
            .await?;
        // The upload is one statement, as long as the link makes it. Only its wait for another publisher is bounded.
        self.execute("SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '290s'").await?;
        // COPY, because an INSERT would need the whole artifact in memory twice.
        let copy =
            "COPY deployment (cluster_id, deployment_id, revision_hash, artifact) FROM STDIN (FORMAT binary)";
        let mut sink = pin!(within(QUERY_TIMEOUT, self.client.copy_in::<_, Bytes>(copy)).await?);
        let start = copy_start([&self.cluster_id, deployment_id, revision_hash], artifact.bytes())?;
        within(SLICE_TIMEOUT, sink.send(start)).await?;
        let mut chunks = pin!(artifact.stream());
        while let Some(chunk) = chunks.next().await {
            within(SLICE_TIMEOUT, sink.send(chunk?.into())).await?;
        }
        within(SLICE_TIMEOUT, sink.send(Bytes::from_static(COPY_END))).await?;
        within(PUBLISH_TIMEOUT, sink.finish()).await?;

        // The table's trigger holds the cluster's lock until the commit, so the newest row is this one.
        let newest = self.list(1).await?.pop().context("central did not keep the deployment")?;
        within(PUBLISH_TIMEOUT, self.client.batch_execute("COMMIT"))
            .await
            .context("it may or may not have been published; see `deploy list`")?;
        Ok(newest.deployment.generation)
    }

    async fn execute(&self, statement: &str) -> anyhow::Result<()> {
        within(QUERY_TIMEOUT, self.client.batch_execute(statement)).await
    }
}

const COPY_END: &[u8] = &(-1i16).to_be_bytes();

/// PostgreSQL's binary COPY format, from its signature up to the first byte of the row's last column.
fn copy_start(texts: [&str; 3], artifact_bytes: u64) -> anyhow::Result<Bytes> {
    let mut start = BytesMut::from(&b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0"[..]);
    start.put_i16(texts.len() as i16 + 1);
    for text in texts {
        start.put_i32(text.len().try_into()?);
        start.put_slice(text.as_bytes());
    }
    start.put_i32(artifact_bytes.try_into()?);
    Ok(start.freeze())
}

fn deployment(row: &Row) -> anyhow::Result<Deployment> {
    Ok(Deployment {
        generation: row.try_get(0)?,
        deployment_id: row.try_get(1)?,
        revision_hash: row.try_get(2)?,
    })
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> anyhow::Result<T> {
    in_time(limit, call).await?.map_err(worded)
}

async fn in_time<T>(limit: Duration, work: impl Future<Output = T>) -> anyhow::Result<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| anyhow!("no answer within {limit:?}"))
}

fn worded(error: tokio_postgres::Error) -> anyhow::Error {
    match error.as_db_error() {
        Some(refusal) if *refusal.code() == SqlState::UNDEFINED_TABLE => {
            anyhow!(
                "it has no `deployment` table; `localdb-node deploy schema` prints the SQL that creates it"
            )
        }
        Some(refusal) if refusal.constraint() == Some("deployment_short_ids") => {
            anyhow!("a deployment's id and revision may each have at most 1,024 bytes")
        }
        Some(refusal) => anyhow!("{}", refusal.message()),
        None => error.into(),
    }
}
