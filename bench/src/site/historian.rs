//! The rig's stub historian, run inside this process.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use localdb_rig::gateway::Gateway;
use localdb_rig::{A1, Delivery, HISTORIAN, Impairment, historian};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::HTTP;
use crate::workload::Row;

const KEY: &str = include_str!("../../../docker/secrets/historian-key");

pub struct Historian {
    endpoint: SocketAddr,
    control: SocketAddr,
}

impl Historian {
    pub async fn start() -> Result<Self> {
        let ((nodes, endpoint), (controls, control)) = (listen().await?, listen().await?);
        tokio::spawn(historian::serve(nodes, controls));
        Ok(Self { endpoint, control })
    }

    /// Puts the rig's gateway in front of it, with this delay in each direction.
    pub async fn behind_delay(self, delay: Duration) -> Result<Self> {
        let ((nodes, endpoint), (controls, control)) = (listen().await?, listen().await?);
        let mut gateway = Gateway::default();
        gateway.forward(nodes, Some(A1), HISTORIAN, self.endpoint.to_string());
        tokio::spawn(gateway.serve_control(controls));
        let impair = HTTP.put(format!("http://{control}/links/{A1}/{HISTORIAN}"));
        impair.json(&Impairment { delay, ..Impairment::default() }).send().await?.error_for_status()?;
        Ok(Self { endpoint, ..self })
    }

    /// A node's `alarm_historian`.
    pub fn settings(&self) -> Value {
        json!({"enabled": true, "endpoint": format!("http://{}", self.endpoint), "api_key": KEY.trim_end()})
    }

    /// Fails unless it was sent exactly these rows' alarms, each once and in order.
    pub async fn check_got(&self, rows: &[Row]) -> Result<()> {
        self.check_got_at_least(rows.len(), rows).await
    }

    /// The same, for a drain that was stopped on its way.
    pub async fn check_got_at_least(&self, least: usize, rows: &[Row]) -> Result<()> {
        let deliveries: Vec<Delivery> =
            HTTP.get(format!("http://{}/deliveries", self.control)).send().await?.json().await?;
        let payloads = deliveries.iter().map(|delivery| &delivery.payload);
        let expected = rows.iter().take(deliveries.len().max(least)).map(|row| &row.payload_json);
        ensure!(payloads.eq(expected), "the historian got other alarms than were sent");
        Ok(())
    }
}

async fn listen() -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}
