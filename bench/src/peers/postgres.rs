//! PostgreSQL with logical replication on loopback, in the clear and with its default durability.

use anyhow::Result;
use futures::future::try_join_all;
use scratch_postgres::Server;
use tokio_postgres::{Client, Statement};

use crate::machine::unused_address;
use crate::meter::until;
use crate::workload::{Change, INSERT, ROWS_PER_TRANSACTION, Row, SCHEMA, SELECT_ALL, SELECT_ONE};

pub const POSTGRES: &str = "PostgreSQL";

/// By default a subscription may wait five seconds for its worker, which would be counted against it.
const SETTINGS: [&str; 2] = ["wal_level=logical", "wal_retrieve_retry_interval=10ms"];

pub struct Postgres {
    pub session: Session,
    server: Server,
}

pub struct Session {
    client: Client,
    insert: Statement,
    select: Statement,
}

impl Postgres {
    pub async fn new() -> Result<Self> {
        let server = Server::new(unused_address()?, &SETTINGS).await?;
        let schema = format!("{SCHEMA} CREATE PUBLICATION everything FOR ALL TABLES");
        server.client().await?.batch_execute(&schema).await?;
        Ok(Self { session: Session::open(&server).await?, server })
    }

    pub async fn another_session(&self) -> Result<Session> {
        Session::open(&self.server).await
    }

    /// Starts with a copy of the rows that are there, and returns before that has arrived.
    pub async fn subscribe_to(&self, publisher: &Self) -> Result<()> {
        self.create_subscription(publisher, "copy_data = true").await
    }

    /// From now on the publisher keeps a backlog, until [`Self::resume`].
    pub async fn subscribe_paused_to(&self, publisher: &Self) -> Result<()> {
        self.create_subscription(publisher, "copy_data = false, enabled = false").await
    }

    pub async fn resume(&self) -> Result<()> {
        self.execute("ALTER SUBSCRIPTION everything ENABLE").await
    }

    /// By default a subscriber shows a row before it is on its disk.
    pub async fn sync_each_apply(&self) -> Result<()> {
        self.execute("ALTER SUBSCRIPTION everything SET (synchronous_commit = local)").await
    }

    pub async fn unsubscribe_and_empty(&self) -> Result<()> {
        self.execute("DROP SUBSCRIPTION everything").await?;
        self.execute("TRUNCATE alarms").await
    }

    pub async fn insert_in_bulk(&self, rows: &[Row]) -> Result<()> {
        for chunk in rows.chunks(ROWS_PER_TRANSACTION) {
            self.execute("BEGIN").await?;
            // The requests go out in the order in which they are first polled.
            try_join_all(chunk.iter().map(|row| self.session.insert(row))).await?;
            self.execute("COMMIT").await?;
        }
        Ok(())
    }

    pub async fn until_it_has(&self, row: &Row) -> Result<()> {
        let Session { client, select, .. } = &self.session;
        until("PostgreSQL to replicate", async || Ok(client.query_opt(select, &[&row.id]).await?.is_some()))
            .await
    }

    pub async fn check(&self, rows: &[Row]) -> Result<()> {
        let found = self.session.client.query(SELECT_ALL, &[]).await?.into_iter().map(|row| {
            let [id, alarm_id, enqueued_at_utc, payload_json] = [0, 1, 2, 3].map(|column| row.get(column));
            Ok((Row { id, alarm_id, enqueued_at_utc, payload_json }, row.get(4)))
        });
        Change::Insert.check_found(found, rows)
    }

    async fn create_subscription(&self, publisher: &Self, options: &str) -> Result<()> {
        let url = publisher.server.url();
        self.execute(&format!(
            "CREATE SUBSCRIPTION everything CONNECTION '{url}' PUBLICATION everything WITH ({options})"
        ))
        .await
    }

    async fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.session.client.batch_execute(sql).await?)
    }
}

impl Session {
    async fn open(server: &Server) -> Result<Self> {
        let client = server.client().await?;
        Ok(Self { insert: client.prepare(INSERT).await?, select: client.prepare(SELECT_ONE).await?, client })
    }

    pub async fn insert(&self, row: &Row) -> Result<()> {
        self.client.execute_raw(&self.insert, row.values()).await?;
        Ok(())
    }
}
